// The library's entry points and its list of ops.
#include "common/launcher.h"
#include "glue/registration.h"

namespace jitney {
Op masked_pool_op();
}

// onnxruntime looks this name up.
JITNEY_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const ort::ApiBase* base) {
  return jitney::register_ops(options, base, "ai.jitney", {jitney::masked_pool_op()});
}

JITNEY_EXPORT int jitney_has_cuda_kernels() { return jitney::kHasCuda; }
