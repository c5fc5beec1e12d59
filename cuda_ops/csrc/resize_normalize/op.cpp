#include "glue/op.h"

#include <cmath>

#include "resize_normalize/resize_normalize.h"

namespace jitney {
namespace {

void check_shapes(const Shape& pixels, const Shape& pictures) {
  if (pixels.size() != 1) throw std::invalid_argument("pixels must have shape [bytes], got " + to_string(pixels));
  if (pictures.size() != 2 || pictures[1] != 3) {
    throw std::invalid_argument("pictures must have shape [rows, 3], got " + to_string(pictures));
  }
}

void resize(const Run& run, const ResizeSettings& settings) {
  const Tensor pixels = run.input(0), pictures = run.input(1);
  check_shapes(pixels.shape, pictures.shape);
  const int64_t rows = pictures.shape[0], height = settings.height, width = settings.width;
  const Shape shape =
      settings.channels_last ? Shape{rows, height, width, kChannels} : Shape{rows, kChannels, height, width};
  const ResizeProblem problem{static_cast<const uint8_t*>(pixels.data), static_cast<const int64_t*>(pictures.data),
                              run.output(0, shape), pixels.shape[0], settings};
  if (rows == 0) return;

  if constexpr (kHasCuda) {
    if (run.on_cuda()) {
      return check_launch(jitney_resize_normalize_cuda(
          problem.pixels, problem.pictures, problem.batch, rows, problem.pixel_bytes, height, width,
          static_cast<int64_t>(settings.fit), settings.shortest_edge, settings.bicubic, settings.channels_last,
          settings.bgr, settings.fp16, settings.fill, settings.mean[0], settings.mean[1], settings.mean[2],
          settings.deviation[0], settings.deviation[1], settings.deviation[2], run.cuda_stream()));
    }
  }
  const int64_t values_per_row = problem.pixel_bytes / rows + height * width * kChannels;
  run.parallel_for(rows, values_per_row,
                   [&](int64_t begin, int64_t end) { resize_normalize_cpu(problem, begin, end); });
}

void read_normalization(const Attributes& attributes, ResizeSettings& settings) {
  const std::vector<float> mean = attributes.reals("mean", {0, 0, 0}), deviation = attributes.reals("std", {1, 1, 1});
  for (int channel = 0; channel < kChannels; ++channel) {
    if (!std::isfinite(mean[channel])) refuse_attribute("mean", "finite");
    if (!std::isnormal(deviation[channel])) refuse_attribute("std", "finite and not zero");
    settings.mean[channel] = mean[channel];
    settings.deviation[channel] = deviation[channel];
  }
}

Kernel create_kernel(const Attributes& attributes) {
  ResizeSettings settings;
  settings.height = attributes.integer("height", 1, kMaxOutputSide);
  settings.width = attributes.integer("width", 1, kMaxOutputSide);
  settings.fit = Fit{attributes.choice("fit", {"stretch", "crop", "letterbox", "center"})};
  settings.shortest_edge = attributes.integer("shortest_edge", 0, kMaxOutputSide, 0);
  settings.bicubic = attributes.choice("filter", {"bilinear", "bicubic"}) == 1;
  settings.channels_last = attributes.choice("layout", {"NCHW", "NHWC"}) == 1;
  settings.bgr = attributes.choice("channels", {"RGB", "BGR"}) == 1;
  settings.fp16 = attributes.flag("fp16");
  settings.fill = attributes.real("fill", 0);
  if (!(settings.fill >= 0 && settings.fill <= 255)) {
    refuse_attribute("fill", "0 to 255, got " + std::to_string(settings.fill));
  }
  read_normalization(attributes, settings);
  return [=](const Run& run) { resize(run, settings); };
}

void infer_shapes(const ShapeInference& shapes) {
  const Axis rows = shapes.input_axis(1, 0), channels{kChannels, ""};
  const Axis height{shapes.integer("height", -1), ""}, width{shapes.integer("width", -1), ""};
  const int type = shapes.integer("fp16", 0) ? kFloat16 : kFloat32;
  if (shapes.text("layout") == "NHWC") return shapes.set_output(0, type, {rows, height, width, channels});
  shapes.set_output(0, type, {rows, channels, height, width});
}

}  // namespace

Op resize_normalize_op() {
  const Overload fp32{{kUint8, kInt64}, {kFloat32}};
  const Overload fp16{{kUint8, kInt64}, {kFloat16}};
  return {"ResizeNormalize", {fp32, fp16}, create_kernel, infer_shapes};
}

}  // namespace jitney
