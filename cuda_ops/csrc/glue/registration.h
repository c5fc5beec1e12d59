#pragma once

#include "glue/op.h"

namespace jitney {

// Adds every overload of every op to `options`, for the CPU and, in a build with CUDA, for CUDA.
// Every call must pass the same domain and ops: they are built once and kept for the life of the process.
OrtStatus* register_ops(OrtSessionOptions* options, const ort::ApiBase* base, const char* domain_name,
                        const std::vector<Op>& ops);

}  // namespace jitney
