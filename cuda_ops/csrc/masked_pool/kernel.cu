// The mean is bound by memory: it reads each unmasked value once, for one addition, and never reads the others.
// The order of additions does not depend on the number of rows, so a row gets the same bits in any batch.
#include "common/device.cuh"
#include "masked_pool/masked_pool.h"

namespace jitney {
namespace {

// A block of mean_kernel takes one row and a strip of columns 128 bytes wide, which is one cache line a token.
// Narrow strips give a small batch many blocks (24 for one row of 768 FP32 values) with no scratch memory.
constexpr int kPacksPerStrip = 8;
constexpr int kTokenGroups = 32;
constexpr int kMeanThreads = kPacksPerStrip * kTokenGroups;
// Loads a thread issues before it waits for the first: 16 KiB in flight for each block.
constexpr int kLoadsInFlight = 4;

// The other kernels touch one token a row, and use one block a row.
constexpr int kRowThreads = 128;

template <typename T, int kPackSize>
__global__ void __launch_bounds__(kMeanThreads)
    mean_kernel(const T* __restrict__ hidden, const int64_t* __restrict__ mask, T* __restrict__ pooled, int64_t tokens,
                int64_t width, unsigned strips) {
  using Values = Pack<T, kPackSize>;
  using Words = WordsOf<Values>;
  constexpr int kStripWidth = kPacksPerStrip * kPackSize;
  __shared__ Pack<float, kPackSize> group_sums[kTokenGroups][kPacksPerStrip];
  __shared__ unsigned group_counts[kTokenGroups];

  const int64_t row = blockIdx.x / strips;
  const int64_t strip_start = static_cast<int64_t>(blockIdx.x % strips) * kStripWidth;
  const int pack = threadIdx.x % kPacksPerStrip;
  const int group = threadIdx.x / kPacksPerStrip;
  const int64_t column = strip_start + pack * kPackSize;
  hidden += row * tokens * width;
  mask += row * tokens;

  Pack<float, kPackSize> sums = {};
  unsigned count = 0;
  for (int64_t first = group; first < tokens && column < width; first += kTokenGroups * kLoadsInFlight) {
    bool kept[kLoadsInFlight];
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int64_t token = first + load * kTokenGroups;
      const int64_t flag = mask[token < tokens ? token : first];  // Always read, so that no branch parts the loads.
      kept[load] = (token < tokens) & (flag != 0);
    }
    Words loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int64_t token = first + load * kTokenGroups;
      if (kept[load]) loaded[load] = *reinterpret_cast<const Words*>(hidden + token * width + column);
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      count += kept[load];
      Values token;
      memcpy(static_cast<void*>(&token), &loaded[load], sizeof token);
#pragma unroll
      for (int i = 0; i < kPackSize; ++i) sums.values[i] += static_cast<float>(token.values[i]);
    }
  }
  group_sums[group][pack] = sums;
  if (pack == 0) group_counts[group] = count;
  __syncthreads();

  // From here a thread owns one column of the strip.
  const int offset = threadIdx.x;
  if (offset >= kStripWidth || strip_start + offset >= width) return;
  float total = 0;
  int64_t total_count = 0;
  for (int other = 0; other < kTokenGroups; ++other) {
    total += group_sums[other][offset / kPackSize].values[offset % kPackSize];
    total_count += group_counts[other];
  }
  pooled[row * width + strip_start + offset] = T(total_count == 0 ? 0.0f : total / total_count);
}

// `source` may be `target`. The norm is in FP64, where no FP32 value's square overflows or vanishes.
template <typename T>
__device__ void write_normalized(const T* source, T* target, int64_t width) {
  double squares = 0;
  for (int64_t i = threadIdx.x; i < width; i += kRowThreads) {
    const double value = static_cast<float>(source[i]);
    squares += value * value;
  }
  squares = block_reduce<kRowThreads>(squares, [](double a, double b) { return a + b; });
  const double scale = squares == 0 ? 0 : rsqrt(squares);
  for (int64_t i = threadIdx.x; i < width; i += kRowThreads) {
    target[i] = T(static_cast<float>(static_cast<float>(source[i]) * scale));
  }
}

// A launch of its own, because the norm needs every strip of the row.
template <typename T>
__global__ void __launch_bounds__(kRowThreads) normalize_kernel(T* pooled, int64_t width) {
  T* row = pooled + blockIdx.x * width;
  write_normalized(row, row, width);
}

template <typename T>
__global__ void __launch_bounds__(kRowThreads)
    pick_kernel(const T* __restrict__ hidden, const int64_t* __restrict__ mask, T* __restrict__ pooled, int64_t tokens,
                int64_t width, bool from_end, bool normalize) {
  const int64_t row = blockIdx.x;
  mask += row * tokens;
  pooled += row * width;

  const auto token_at = [=](int64_t step) { return from_end ? tokens - 1 - step : step; };
  int64_t step = threadIdx.x;
  while (step < tokens && mask[token_at(step)] == 0) step += kRowThreads;
  step = block_reduce<kRowThreads>(step, [](int64_t a, int64_t b) { return a < b ? a : b; });

  if (step >= tokens) {
    for (int64_t i = threadIdx.x; i < width; i += kRowThreads) pooled[i] = T(0.0f);
    return;
  }
  const T* chosen = hidden + (row * tokens + token_at(step)) * width;
  if (normalize) return write_normalized(chosen, pooled, width);
  for (int64_t i = threadIdx.x; i < width; i += kRowThreads) pooled[i] = chosen[i];
}

template <typename T>
cudaError_t launch_pool(const PoolProblem& problem, int64_t rows, void* stream) {
  const T* hidden = static_cast<const T*>(problem.hidden);
  T* pooled = static_cast<T*>(problem.pooled);
  const int64_t tokens = problem.tokens, width = problem.width;
  if (problem.mode != PoolMode::kMean) {
    return launch(pick_kernel<T>, rows, kRowThreads, stream, hidden, problem.mask, pooled, tokens, width,
                  problem.mode == PoolMode::kLast, problem.normalize);
  }

  constexpr int kPackSize = kPackBytes / sizeof(T);
  const bool aligned = width % kPackSize == 0 && reinterpret_cast<uintptr_t>(hidden) % kPackBytes == 0;
  const int strip_width = kPacksPerStrip * (aligned ? kPackSize : 1);
  const int64_t strips = (width + strip_width - 1) / strip_width;
  const cudaError_t error = launch(aligned ? mean_kernel<T, kPackSize> : mean_kernel<T, 1>, rows * strips, kMeanThreads,
                                   stream, hidden, problem.mask, pooled, tokens, width, static_cast<unsigned>(strips));
  if (error != cudaSuccess || !problem.normalize) return error;
  return launch(normalize_kernel<T>, rows, kRowThreads, stream, pooled, width);
}

}  // namespace
}  // namespace jitney

int jitney_masked_pool_cuda(const void* hidden, const int64_t* mask, void* pooled, int64_t rows, int64_t tokens,
                            int64_t width, int64_t fp16, int64_t mode, int64_t normalize, void* stream) {
  using namespace jitney;
  if (rows < 0 || tokens < 0 || width < 0 || mode < 0 || mode > static_cast<int64_t>(PoolMode::kLast)) {
    return cudaErrorInvalidValue;
  }
  if (rows == 0 || width == 0) return cudaSuccess;
  const PoolProblem problem{hidden, mask, pooled, tokens, width, fp16 != 0, PoolMode{mode}, normalize != 0};
  return fp16 ? launch_pool<__half>(problem, rows, stream) : launch_pool<float>(problem, rows, stream);
}
