#include <algorithm>
#include <cmath>

#include "common/row_sum.h"
#include "masked_pool/masked_pool.h"

namespace jitney {
namespace {

// In FP64, where no FP32 value's square overflows or vanishes.
JITNEY_VECTORISED double l2_norm(const float* values, int64_t width) {
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < width; ++i) squares += static_cast<double>(values[i]) * values[i];
  return std::sqrt(squares);
}

template <typename T>
void pool_row(const PoolProblem& problem, int64_t row, RowSum<T>& sum) {
  const int64_t tokens = problem.tokens, width = problem.width;
  const T* hidden = static_cast<const T*>(problem.hidden) + row * tokens * width;
  const int64_t* mask = problem.mask + row * tokens;
  T* pooled = static_cast<T*>(problem.pooled) + row * width;

  int64_t begin = 0, end = tokens;
  if (problem.mode == PoolMode::kFirst) {
    while (begin < end && mask[begin] == 0) ++begin;
    end = std::min(end, begin + 1);
  } else if (problem.mode == PoolMode::kLast) {
    while (begin < end && mask[end - 1] == 0) --end;
    begin = std::max(begin, end - 1);
  }
  if (end - begin == 1 && mask[begin] != 0 && !problem.normalize) {
    std::copy_n(hidden + begin * width, width, pooled);
    return;
  }

  int64_t count = 0;
  for (int64_t token = begin; token < end; ++token) {
    if (mask[token] == 0) continue;
    sum.add(hidden + token * width, 1);
    ++count;
  }
  const float* sums = sum.take();
  // A sum points the same way as its mean, so normalising needs no count.
  const double divisor = problem.normalize ? l2_norm(sums, width) : count;
  write_scaled(sums, width, divisor == 0 ? 0 : 1 / divisor, pooled);
}

template <typename T>
void pool_rows(const PoolProblem& problem, int64_t begin_row, int64_t end_row) {
  RowSum<T> sum(problem.width);
  for (int64_t row = begin_row; row < end_row; ++row) pool_row(problem, row, sum);
}

}  // namespace

void masked_pool_cpu(const PoolProblem& problem, int64_t begin_row, int64_t end_row) {
  (problem.fp16 ? pool_rows<Half> : pool_rows<float>)(problem, begin_row, end_row);
}

}  // namespace jitney
