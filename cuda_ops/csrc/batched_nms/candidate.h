// How candidates are ranked and when boxes overlap. Each FP32 step rounds as in onnxruntime's NonMaxSuppression, so
// that both decide a borderline pair alike.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/launcher.h"

namespace jitney {

// A score and its position in the row. A better candidate has a larger key: a higher score, then an earlier position.
// No key is 0 or has every bit set.
using Key = uint64_t;

JITNEY_SHARED Key make_key(float score, uint32_t position) {
  score += 0.0f;  // Makes -0 tie with 0.
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  return Key{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | ~position;
}

JITNEY_SHARED uint32_t position_of(Key key) { return ~static_cast<uint32_t>(key); }

struct Box {
  float left, top, right, bottom;
};

JITNEY_SHARED float lesser(float a, float b) { return a < b ? a : b; }
JITNEY_SHARED float greater(float a, float b) { return a < b ? b : a; }

// A NaN among the values reaches the box.
JITNEY_SHARED Box read_box(const float* values, bool center_format) {
  const float a = values[0], b = values[1], c = values[2], d = values[3];
  if (center_format) return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
  return {lesser(a, c), lesser(b, d), greater(a, c), greater(b, d)};
}

JITNEY_SHARED bool is_finite(const Box& box) {
  return fabsf(box.left) <= FLT_MAX && fabsf(box.top) <= FLT_MAX && fabsf(box.right) <= FLT_MAX &&
         fabsf(box.bottom) <= FLT_MAX;
}

JITNEY_SHARED float area(const Box& box) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(box.right - box.left, box.bottom - box.top);  // Never fused with the addition that follows.
#else
  return (box.right - box.left) * (box.bottom - box.top);
#endif
}

JITNEY_SHARED bool overlaps(const Box& a, const Box& b, float iou_threshold) {
  const Box common{greater(a.left, b.left), greater(a.top, b.top), lesser(a.right, b.right),
                   lesser(a.bottom, b.bottom)};
  if (common.right <= common.left || common.bottom <= common.top) return false;
  return area(common) / (area(a) + area(b) - area(common)) > iou_threshold;
}

// Whether a class is the first with its box's highest score. Searching outwards finds a better one soon, if there is
// one: asking this of every class reads O(count log count) scores at worst.
JITNEY_SHARED bool is_best_class(const float* box_scores, int64_t count, int64_t label) {
  const float score = box_scores[label];
  for (int64_t before = label - 1, after = label + 1; before >= 0 || after < count; --before, ++after) {
    if (before >= 0 && box_scores[before] >= score) return false;
    if (after < count && box_scores[after] > score) return false;
  }
  return true;
}

}  // namespace jitney
