#include "glue/op.h"

#include "sparse_matmul/sparse_matmul.h"

namespace jitney {
namespace {

// The optional input is last, so that a node without it simply has three.
enum Input { kSpans, kIndices, kWeights, kValues };

void check_shapes(const Shape& spans, const Shape& indices, const Shape& weights) {
  if (spans.size() != 2 || spans[1] != 2) {
    throw std::invalid_argument("spans must have shape [rows, 2], got " + to_string(spans));
  }
  if (indices.size() != 1) throw std::invalid_argument("indices must have shape [entries], got " + to_string(indices));
  if (weights.size() != 2) {
    throw std::invalid_argument("weights must have shape [depth, width], got " + to_string(weights));
  }
}

const void* values_or_null(const Run& run, const Shape& indices) {
  if (!run.has_input(kValues)) return nullptr;
  const Tensor values = run.input(kValues);
  if (values.shape != indices) {
    throw std::invalid_argument("values must have the shape of indices, " + to_string(indices) + ", got " +
                                to_string(values.shape));
  }
  return values.data;
}

void multiply(const Run& run) {
  const Tensor spans = run.input(kSpans), indices = run.input(kIndices), weights = run.input(kWeights);
  check_shapes(spans.shape, indices.shape, weights.shape);
  const int64_t rows = spans.shape[0], width = weights.shape[1];
  const SparseProblem problem{static_cast<const int64_t*>(spans.data),
                              static_cast<const int64_t*>(indices.data),
                              weights.data,
                              values_or_null(run, indices.shape),
                              run.output(0, {rows, width}),
                              indices.shape[0],
                              weights.shape[0],
                              width,
                              weights.type == kFloat16};
  if (rows == 0 || width == 0) return;

  if constexpr (kHasCuda) {
    if (run.on_cuda()) {
      return check_launch(jitney_sparse_matmul_cuda(problem.spans, problem.indices, problem.weights, problem.values,
                                                    problem.product, rows, problem.entries, problem.depth, width,
                                                    problem.fp16, run.cuda_stream()));
    }
  }
  const int64_t values_per_row = (problem.entries / rows + 1) * width;
  run.parallel_for(rows, values_per_row, [&](int64_t begin, int64_t end) { sparse_matmul_cpu(problem, begin, end); });
}

Kernel create_kernel(const Attributes&) { return multiply; }

void infer_shapes(const ShapeInference& shapes) {
  shapes.set_output(0, shapes.input_type(kWeights), {shapes.input_axis(kSpans, 0), shapes.input_axis(kWeights, 1)});
}

}  // namespace

Op sparse_matmul_op() {
  const Overload fp32{{kInt64, kInt64, kFloat32, kFloat32}, {kFloat32}, 1};
  const Overload fp16{{kInt64, kInt64, kFloat16, kFloat16}, {kFloat16}, 1};
  return {"SparseMatMul", {fp32, fp16}, create_kernel, infer_shapes};
}

}  // namespace jitney
