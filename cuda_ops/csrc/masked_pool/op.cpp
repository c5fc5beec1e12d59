#include "glue/op.h"

#include "masked_pool/masked_pool.h"

namespace jitney {
namespace {

void check_shapes(const Shape& hidden, const Shape& mask) {
  if (hidden.size() != 3) {
    throw std::invalid_argument("hidden must have shape [rows, tokens, width], got " + to_string(hidden));
  }
  const Shape expected{hidden[0], hidden[1]};
  if (mask != expected) {
    throw std::invalid_argument("hidden of shape " + to_string(hidden) + " needs a mask of shape " +
                                to_string(expected) + ", got " + to_string(mask));
  }
}

void pool(const Run& run, PoolMode mode, bool normalize) {
  const Tensor hidden = run.input(0);
  const Tensor mask = run.input(1);
  check_shapes(hidden.shape, mask.shape);
  const int64_t rows = hidden.shape[0], tokens = hidden.shape[1], width = hidden.shape[2];
  void* pooled = run.output(0, {rows, width});
  if (rows == 0 || width == 0) return;

  const auto* flags = static_cast<const int64_t*>(mask.data);
  const bool fp16 = hidden.type == kFloat16;
  if constexpr (kHasCuda) {
    if (run.on_cuda()) {
      return check_launch(jitney_masked_pool_cuda(hidden.data, flags, pooled, rows, tokens, width, fp16,
                                                  static_cast<int64_t>(mode), normalize, run.cuda_stream()));
    }
  }
  const PoolProblem problem{hidden.data, flags, pooled, tokens, width, fp16, mode, normalize};
  const int64_t values_per_row = mode == PoolMode::kMean ? tokens * width : width;
  run.parallel_for(rows, values_per_row, [&](int64_t begin, int64_t end) { masked_pool_cpu(problem, begin, end); });
}

Kernel create_kernel(const Attributes& attributes) {
  const PoolMode mode{attributes.choice("mode", {"mean", "first", "last"})};
  const bool normalize = attributes.flag("normalize");
  return [=](const Run& run) { pool(run, mode, normalize); };
}

void infer_shapes(const ShapeInference& shapes) {
  const std::vector<Axis> hidden = shapes.input_axes(0);
  if (hidden.size() == 3) shapes.set_output(0, shapes.input_type(0), {hidden[0], hidden[2]});
}

}  // namespace

Op masked_pool_op() {
  const Overload fp32{{kFloat32, kInt64}, {kFloat32}};
  const Overload fp16{{kFloat16, kInt64}, {kFloat16}};
  return {"MaskedPool", {fp32, fp16}, create_kernel, infer_shapes};
}

}  // namespace jitney
