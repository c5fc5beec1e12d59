#include "common/cpu.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "int8_rows/int8_rows.h"

namespace jitney {

constexpr int32_t kTopLevel = 255;

JITNEY_VECTORISED RowScale quantize_row(const float* __restrict values, int64_t width, uint8_t* __restrict levels) {
  // As integers, positive floats sort by size when signed, and negative ones when unsigned. A NaN wins either way.
  int32_t highest = 0;
  uint32_t lowest = bit_cast<uint32_t>(-0.0f);
  for (int64_t i = 0; i < width; ++i) {
    highest = std::max(highest, bit_cast<int32_t>(values[i]));
    lowest = std::max(lowest, bit_cast<uint32_t>(values[i]));
  }
  const float above = bit_cast<float>(highest), below = -bit_cast<float>(lowest);
  if (!std::isfinite(above) || !std::isfinite(below)) {
    std::fill_n(levels, width, 0);
    return {std::numeric_limits<float>::quiet_NaN(), 0};
  }
  const float step = std::max(above / kTopLevel + below / kTopLevel, std::numeric_limits<float>::min());
  const float per_step = 1 / step, zero = std::floor(below * per_step + 0.5f), offset = zero + 0.5f;
  for (int64_t i = 0; i < width; ++i) {
    levels[i] = static_cast<uint8_t>(std::min(static_cast<int32_t>(values[i] * per_step + offset), kTopLevel));
  }
  return {step, zero};
}

JITNEY_VECTORISED void dequantize_row(const int32_t* __restrict sums, RowScale scale, const Columns& columns,
                                      float* __restrict values) {
  // Unsigned, so that operands which no quantising could have made wrap, and are not undefined.
  const uint32_t zero = scale.zero >= 0 && scale.zero <= kTopLevel ? static_cast<uint32_t>(scale.zero) : 0;
  const auto [steps, totals, biases, count] = columns;
  for (int64_t i = 0; i < count; ++i) {
    const auto sum = static_cast<int32_t>(static_cast<uint32_t>(sums[i]) - zero * static_cast<uint32_t>(totals[i]));
    values[i] = static_cast<float>(sum) * steps[i] * scale.step + biases[i];
  }
}

}  // namespace jitney
