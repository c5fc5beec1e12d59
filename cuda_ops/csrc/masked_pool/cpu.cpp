#include "common/cpu.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "masked_pool/masked_pool.h"

namespace jitney {
namespace {

JITNEY_VECTORISED void add(const float* values, int64_t width, float* __restrict sums) {
  for (int64_t i = 0; i < width; ++i) sums[i] += values[i];
}

JITNEY_VECTORISED void add(const Half* values, int64_t width, float* __restrict sums) {
  for (int64_t i = 0; i < width; ++i) sums[i] += static_cast<float>(values[i]);
}

JITNEY_VECTORISED void write_scaled(const float* sums, int64_t width, double scale, float* __restrict out) {
  for (int64_t i = 0; i < width; ++i) out[i] = static_cast<float>(sums[i] * scale);
}

JITNEY_VECTORISED void write_scaled(const float* sums, int64_t width, double scale, Half* __restrict out) {
  for (int64_t i = 0; i < width; ++i) out[i] = Half(static_cast<float>(sums[i] * scale));
}

// In FP64, where no FP32 value's square overflows or vanishes.
JITNEY_VECTORISED double l2_norm(const float* values, int64_t width) {
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < width; ++i) squares += static_cast<double>(values[i]) * values[i];
  return std::sqrt(squares);
}

template <typename T>
void pool_row(const PoolProblem& problem, int64_t row, float* sums) {
  const int64_t tokens = problem.tokens, width = problem.width;
  const T* hidden = static_cast<const T*>(problem.hidden) + row * tokens * width;
  const int64_t* mask = problem.mask + row * tokens;

  std::fill_n(sums, width, 0.0f);
  int64_t count = 0;
  for (int64_t step = 0; step < tokens; ++step) {
    const int64_t token = problem.mode == PoolMode::kLast ? tokens - 1 - step : step;
    if (mask[token] == 0) continue;
    add(hidden + token * width, width, sums);
    ++count;
    if (problem.mode != PoolMode::kMean) break;
  }
  // A sum points the same way as its mean, so normalising needs no count.
  const double divisor = problem.normalize ? l2_norm(sums, width) : count;
  write_scaled(sums, width, divisor == 0 ? 0 : 1 / divisor, static_cast<T*>(problem.pooled) + row * width);
}

}  // namespace

void masked_pool_cpu(const PoolProblem& problem, int64_t begin_row, int64_t end_row) {
  std::vector<float> sums(problem.width);
  const auto pool = problem.fp16 ? pool_row<Half> : pool_row<float>;
  for (int64_t row = begin_row; row < end_row; ++row) pool(problem, row, sums.data());
}

}  // namespace jitney
