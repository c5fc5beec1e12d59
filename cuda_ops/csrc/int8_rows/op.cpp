#include "glue/op.h"

#include <numeric>

#include "int8_rows/int8_rows.h"

namespace jitney {
namespace {

constexpr int64_t kFloatsInScale = sizeof(RowScale) / sizeof(float);

int64_t count_rows(const Shape& shape) {
  if (shape.empty()) throw std::invalid_argument("the first input must have an axis, got a scalar");
  return std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
}

Shape shape_of_scales(Shape shape) {
  shape.back() = kFloatsInScale;
  return shape;
}

template <typename T>
const T* operand(const Run& run, size_t index, const char* name, const Shape& expected) {
  const Tensor tensor = run.input(index);
  if (tensor.shape != expected) {
    throw std::invalid_argument(std::string(name) + " must have shape " + to_string(expected) + ", got " +
                                to_string(tensor.shape));
  }
  return static_cast<const T*>(tensor.data);
}

void quantize(const Run& run) {
  const Tensor input = run.input(0);
  const int64_t rows = count_rows(input.shape), width = input.shape.back();
  const auto* values = static_cast<const float*>(input.data);
  auto* levels = static_cast<uint8_t*>(run.output(0, input.shape));
  auto* scales = static_cast<RowScale*>(run.output(1, shape_of_scales(input.shape)));
  run.parallel_for(rows, width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      scales[row] = quantize_row(values + row * width, width, levels + row * width);
    }
  });
}

void dequantize(const Run& run) {
  const Tensor input = run.input(0);
  const int64_t rows = count_rows(input.shape), width = input.shape.back();
  const auto* sums = static_cast<const int32_t*>(input.data);
  const auto* scales = operand<RowScale>(run, 1, "scales", shape_of_scales(input.shape));
  const Columns columns{operand<float>(run, 2, "steps", {width}), operand<int32_t>(run, 3, "totals", {width}),
                        operand<float>(run, 4, "biases", {width}), width};
  auto* values = static_cast<float*>(run.output(0, input.shape));
  run.parallel_for(rows, width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      dequantize_row(sums + row * width, scales[row], columns, values + row * width);
    }
  });
}

void infer_quantized(const ShapeInference& shapes) {
  std::vector<Axis> axes = shapes.input_axes(0);
  if (axes.empty()) return;
  shapes.set_output(0, kUint8, axes);
  axes.back() = {kFloatsInScale, ""};
  shapes.set_output(1, kFloat32, axes);
}

void infer_dequantized(const ShapeInference& shapes) {
  const std::vector<Axis> axes = shapes.input_axes(0);
  if (!axes.empty()) shapes.set_output(0, kFloat32, axes);
}

}  // namespace

Op quantize_rows_op() {
  const Overload types{{kFloat32}, {kUint8, kFloat32}};
  return {"QuantizeRows", {types}, [](const Attributes&) { return Kernel(quantize); }, infer_quantized, kCpuOnly};
}

Op dequantize_rows_op() {
  const Overload types{{kInt32, kFloat32, kFloat32, kInt32, kFloat32}, {kFloat32}};
  return {"DequantizeRows", {types}, [](const Attributes&) { return Kernel(dequantize); }, infer_dequantized, kCpuOnly};
}

}  // namespace jitney
