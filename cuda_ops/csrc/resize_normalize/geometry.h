// Where a picture lands in the output, and which of its pixels each output pixel weighs.
// jitney_ops/geometry.py repeats the placement in Python.
#pragma once

#include <cmath>

#include "resize_normalize/resize_normalize.h"

namespace jitney {

struct Picture {
  int64_t offset, height, width;
};

JITNEY_SHARED Picture picture_at(const ResizeProblem& problem, int64_t row) {
  return {problem.pictures[3 * row], problem.pictures[3 * row + 1], problem.pictures[3 * row + 2]};
}

JITNEY_SHARED bool has_valid_size(const Picture& picture) {
  return picture.height >= 1 && picture.height <= kMaxPictureSide && picture.width >= 1 &&
         picture.width <= kMaxPictureSide;
}

JITNEY_SHARED bool lies_within(const Picture& picture, int64_t pixel_bytes) {
  return has_valid_size(picture) && picture.offset >= 0 &&
         picture.height * picture.width <= (pixel_bytes - picture.offset) / kChannels;
}

struct Size {
  int64_t height, width;
};

JITNEY_SHARED int64_t rounded_side(int64_t numerator, int64_t denominator) {
  const int64_t side = (2 * numerator + denominator) / (2 * denominator);
  return side < 1 ? 1 : side;
}

JITNEY_SHARED Size scaled_size(const Picture& picture, const ResizeSettings& settings) {
  const int64_t height = picture.height, width = picture.width;
  if (settings.fit == Fit::kStretch) return {settings.height, settings.width};
  if (settings.fit == Fit::kCenter) return {height, width};
  const int64_t edge = settings.fit == Fit::kCrop ? settings.shortest_edge : 0;
  const Size box = edge > 0 ? Size{edge, edge} : Size{settings.height, settings.width};
  const bool wider_than_box = width * box.height >= height * box.width;
  if (settings.fit == Fit::kCrop) {
    return wider_than_box ? Size{box.height, box.height * width / height} : Size{box.width * height / width, box.width};
  }
  return wider_than_box ? Size{rounded_side(box.width * height, width), box.width}
                        : Size{box.height, rounded_side(box.height * width, height)};
}

// The resampling of one axis.
struct Pass {
  int64_t source_size, scaled_size, output_size;
  int64_t source_step, output_step;  // From a pixel to the next along this axis, in values.

  // Where the scaled picture starts: negative if it is cropped.
  JITNEY_SHARED int64_t start() const { return (output_size - scaled_size) / 2; }
  // The output pixels that it covers.
  JITNEY_SHARED int64_t begin() const { return scaled_size < output_size ? start() : 0; }
  JITNEY_SHARED int64_t end() const { return scaled_size < output_size ? start() + scaled_size : output_size; }
};

// The first pass resamples each line of the picture, and the second resamples across the lines.
struct Plan {
  Pass first, second;
  bool lines_are_columns;
};

// Pillow clamps between its passes, so bicubic answers match only if the order does, and this is Pillow 13's.
// Bilinear answers never need clamping, so they take rows, which are quicker to read, unless a tall, thin picture
// would then be widened before it is shortened.
JITNEY_SHARED Plan make_plan(const Picture& picture, const ResizeSettings& settings) {
  const Size scaled = scaled_size(picture, settings);
  const int64_t pixel_step = settings.channels_last ? kChannels : 1;
  const Pass across{picture.width, scaled.width, settings.width, kChannels, pixel_step};
  const Pass down{picture.height, scaled.height, settings.height, picture.width * kChannels,
                  settings.width * pixel_step};
  const int64_t rows_lost = picture.height - scaled.height, columns_lost = picture.width - scaled.width;
  const bool pillow_goes_down_first = rows_lost > 0 && rows_lost > 2 * columns_lost;
  const bool order_matters = settings.bicubic || picture.height > 16 * picture.width;
  return pillow_goes_down_first && order_matters ? Plan{down, across, true} : Plan{across, down, false};
}

// The source pixels [begin, end) that one output pixel weighs. Empty where the picture does not cover the output.
struct Window {
  int32_t begin, end;
  float first_distance, distance_step;  // From the window's centre, in the filter's units.

  // The weights of a window do not sum to 1: divide by their total.
  JITNEY_SHARED float weight(int32_t tap, bool bicubic) const {
    const float x = fabsf(first_distance + static_cast<float>(tap) * distance_step);
    if (!bicubic) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : x < 2 ? ((-0.5f * x + 2.5f) * x - 4) * x + 2 : 0;
  }
};

// Shrinking widens the filter by the same factor, which is what antialiases.
JITNEY_SHARED Window window_at(const Pass& pass, int64_t output_index, bool bicubic) {
  if (output_index < pass.begin() || output_index >= pass.end()) return {};
  const double scale = static_cast<double>(pass.source_size) / pass.scaled_size;
  const double widening = scale > 1 ? scale : 1;
  const double radius = bicubic ? 2 * widening : widening;
  const double center = (output_index - pass.start() + 0.5) * scale;
  const auto begin = static_cast<int32_t>(center - radius > 0 ? center - radius + 0.5 : 0);
  const auto end = static_cast<int32_t>(center + radius < pass.source_size ? center + radius + 0.5 : pass.source_size);
  return {begin, end, static_cast<float>((begin + 0.5 - center) / widening), static_cast<float>(1 / widening)};
}

// Where one of the picture's channels goes, and how it is normalised.
struct Channel {
  int64_t output_offset;
  float mean, scale;

  JITNEY_SHARED float normalized(float level) const { return (level - mean) * scale; }
};

JITNEY_SHARED Channel channel_at(const ResizeSettings& settings, int source_channel) {
  // Both candidates are read, because an index unknown to the compiler would move the settings out of registers.
  const int mirrored = kChannels - 1 - source_channel;
  const int64_t step = settings.channels_last ? 1 : settings.height * settings.width;
  const Channel rgb{source_channel * step, settings.mean[source_channel], 1 / settings.deviation[source_channel]};
  const Channel bgr{mirrored * step, settings.mean[mirrored], 1 / settings.deviation[mirrored]};
  return settings.bgr ? bgr : rgb;
}

}  // namespace jitney
