#include "common/cpu.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "masked_pool/masked_pool.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace jitney {
namespace {

JITNEY_VECTORISED void add(const float* values, int64_t width, float* __restrict sums) {
  for (int64_t i = 0; i < width; ++i) sums[i] += values[i];
}

#ifdef __x86_64__
// Compilers do not find the F16C conversion by themselves. Returns how many values it added.
__attribute__((target("avx,f16c"))) int64_t add_with_f16c(const Half* values, int64_t width, float* sums) {
  int64_t i = 0;
  for (; i + 8 <= width; i += 8) {
    const __m256 widened = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values + i)));
    _mm256_storeu_ps(sums + i, _mm256_add_ps(_mm256_loadu_ps(sums + i), widened));
  }
  return i;
}
#endif

void add(const Half* values, int64_t width, float* __restrict sums) {
  int64_t i = 0;
#ifdef __x86_64__
  // Every processor with AVX2 has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2")) i = add_with_f16c(values, width, sums);
#endif
  for (; i < width; ++i) sums[i] += static_cast<float>(values[i]);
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

  std::fill_n(sums, width, 0.0f);
  int64_t count = 0;
  for (int64_t token = begin; token < end; ++token) {
    if (mask[token] == 0) continue;
    add(hidden + token * width, width, sums);
    ++count;
  }
  // A sum points the same way as its mean, so normalising needs no count.
  const double divisor = problem.normalize ? l2_norm(sums, width) : count;
  write_scaled(sums, width, divisor == 0 ? 0 : 1 / divisor, pooled);
}

}  // namespace

void masked_pool_cpu(const PoolProblem& problem, int64_t begin_row, int64_t end_row) {
  std::vector<float> sums(problem.width);
  const auto pool = problem.fp16 ? pool_row<Half> : pool_row<float>;
  for (int64_t row = begin_row; row < end_row; ++row) pool(problem, row, sums.data());
}

}  // namespace jitney
