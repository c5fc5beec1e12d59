#include "common/row_sum.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace jitney {
namespace {

// A local copy of a pass's arguments, which the compiler can keep in registers.
template <typename T, int kCount>
struct RowGroup {
  static constexpr int kLineValues = kCacheLine / sizeof(T);
  const T* rows[kCount];
  const T* upcoming[kCount];
  float weights[kCount];

  RowGroup(const T* const* first_row, const float* first_weight, const T* const* first_upcoming) {
    for (int row = 0; row < kCount; ++row) {
      rows[row] = first_row[row], weights[row] = first_weight[row], upcoming[row] = first_upcoming[row];
    }
  }

  // Inlined, so that each copy of a vectorised caller has its own.
  [[gnu::always_inline]] void prefetch(int64_t column) const {
    for (const T* row : upcoming) __builtin_prefetch(row + column);
  }

  [[gnu::always_inline]] void add_columns(int64_t begin, int64_t count, float* sums) const {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      float sum = sums[begin + i];
      for (int row = 0; row < kCount; ++row) sum += weights[row] * static_cast<float>(rows[row][begin + i]);
      sums[begin + i] = sum;
    }
  }

  [[gnu::always_inline]] void add(int64_t width, float* sums) const {
    int64_t column = 0;
    for (; column + kLineValues <= width; column += kLineValues) {
      prefetch(column);
      add_columns(column, kLineValues, sums);
    }
    add_columns(column, width - column, sums);
  }
};

#ifdef __x86_64__
// Compilers do not find the F16C conversion by themselves.
template <int kCount>
__attribute__((target("avx,f16c"))) void add_with_f16c(const RowGroup<Half, kCount>& given, int64_t width,
                                                       float* sums) {
  const RowGroup<Half, kCount> group = given;
  int64_t column = 0;
  for (; column + 8 <= width; column += 8) {
    if (column % group.kLineValues == 0) group.prefetch(column);
    __m256 sum = _mm256_loadu_ps(sums + column);
    for (int row = 0; row < kCount; ++row) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(group.rows[row] + column));
      sum += group.weights[row] * _mm256_cvtph_ps(halves);
    }
    _mm256_storeu_ps(sums + column, sum);
  }
  group.add_columns(column, width - column, sums);
}
#endif

template <int kCount>
void add_halves(const RowGroup<Half, kCount>& group, int64_t width, float* sums) {
#ifdef __x86_64__
  // Every processor with AVX2 has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2")) return add_with_f16c(group, width, sums);
#endif
  group.add(width, sums);
}

// These are local because a function that a header declares cannot portably be compiled twice.
JITNEY_VECTORISED void add_floats(const float* const* rows, const float* weights, int count,
                                  const float* const* upcoming, int64_t width, float* __restrict sums) {
  int row = 0;
  for (; row + kRowsPerPass <= count; row += kRowsPerPass) {
    RowGroup<float, kRowsPerPass>(rows + row, weights + row, upcoming + row).add(width, sums);
  }
  for (; row < count; ++row) RowGroup<float, 1>(rows + row, weights + row, upcoming + row).add(width, sums);
}

JITNEY_VECTORISED void scale_to_floats(const float* sums, int64_t width, double scale, float* __restrict out) {
  for (int64_t i = 0; i < width; ++i) out[i] = static_cast<float>(sums[i] * scale);
}

JITNEY_VECTORISED void scale_to_halves(const float* sums, int64_t width, double scale, Half* __restrict out) {
  for (int64_t i = 0; i < width; ++i) out[i] = Half(static_cast<float>(sums[i] * scale));
}

}  // namespace

void add_rows(const float* const* rows, const float* weights, int count, const float* const* upcoming, int64_t width,
              float* sums) {
  add_floats(rows, weights, count, upcoming, width, sums);
}

void add_rows(const Half* const* rows, const float* weights, int count, const Half* const* upcoming, int64_t width,
              float* sums) {
  int row = 0;
  for (; row + kRowsPerPass <= count; row += kRowsPerPass) {
    add_halves<kRowsPerPass>({rows + row, weights + row, upcoming + row}, width, sums);
  }
  for (; row < count; ++row) add_halves<1>({rows + row, weights + row, upcoming + row}, width, sums);
}

void write_scaled(const float* sums, int64_t width, double scale, float* out) {
  scale_to_floats(sums, width, scale, out);
}

void write_scaled(const float* sums, int64_t width, double scale, Half* out) {
  scale_to_halves(sums, width, scale, out);
}

}  // namespace jitney
