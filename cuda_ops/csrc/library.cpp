// The library's entry points and its list of ops.
#include "common/launcher.h"
#include "glue/registration.h"

namespace jitney {
Op batched_nms_op();
Op dequantize_rows_op();
Op masked_pool_op();
Op quantize_rows_op();
Op resize_normalize_op();
Op sparse_matmul_op();
}  // namespace jitney

// onnxruntime looks this name up.
JITNEY_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const ort::ApiBase* base) {
  using namespace jitney;
  return register_ops(options, base, "ai.jitney",
                      {batched_nms_op(), dequantize_rows_op(), masked_pool_op(), quantize_rows_op(),
                       resize_normalize_op(), sparse_matmul_op()});
}

JITNEY_EXPORT int jitney_has_cuda_kernels() { return jitney::kHasCuda; }
