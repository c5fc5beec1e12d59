// The two ends of an INT8 matrix product in which each row has a scale of its own. onnxruntime does the middle.
#pragma once

#include <cstdint>

namespace jitney {

// How one row was quantised: a value is step * (level - zero).
struct RowScale {
  float step;  // NaN if the row holds a value that is not finite
  float zero;  // a whole number, so that 0 stays exact
};

// For each column of the weights.
struct Columns {
  const float* steps;
  const int32_t* totals;  // the sum of its levels
  const float* biases;
  int64_t count;
};

RowScale quantize_row(const float* values, int64_t width, uint8_t* levels);
void dequantize_row(const int32_t* sums, RowScale scale, const Columns& columns, float* values);

}  // namespace jitney
