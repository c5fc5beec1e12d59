// ResizeNormalize: pixels[pixel_bytes] and pictures[rows, 3] -> one batch of pictures of the same size.
#pragma once

#include <cstdint>

#include "common/launcher.h"

namespace jitney {

// With these limits, no product of two sizes overflows.
constexpr int64_t kMaxOutputSide = 1 << 14;
constexpr int64_t kMaxPictureSide = INT32_MAX;
constexpr int kChannels = 3;

enum class Fit : int64_t { kStretch = 0, kCrop = 1, kLetterbox = 2, kCenter = 3 };

struct ResizeSettings {
  int64_t height;
  int64_t width;
  Fit fit;
  int64_t shortest_edge;
  bool bicubic;
  bool channels_last;
  bool bgr;
  bool fp16;
  float fill;
  // In the output's order of channels.
  float mean[kChannels];
  float deviation[kChannels];
};

struct ResizeProblem {
  const uint8_t* pixels;
  const int64_t* pictures;
  void* batch;
  int64_t pixel_bytes;
  ResizeSettings settings;
};

// Throws std::invalid_argument for a picture that does not lie within the pixels.
void resize_normalize_cpu(const ResizeProblem& problem, int64_t begin_row, int64_t end_row);

}  // namespace jitney

// `fit` is a Fit; `bicubic` to `fp16` are 0 or 1. A picture that does not lie within the pixels is all `fill`.
JITNEY_EXPORT int jitney_resize_normalize_cuda(const uint8_t* pixels, const int64_t* pictures, void* batch,
                                               int64_t rows, int64_t pixel_bytes, int64_t height, int64_t width,
                                               int64_t fit, int64_t shortest_edge, int64_t bicubic,
                                               int64_t channels_last, int64_t bgr, int64_t fp16, double fill,
                                               double mean0, double mean1, double mean2, double deviation0,
                                               double deviation1, double deviation2, void* stream);
