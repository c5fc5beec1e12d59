// Bound by memory: each entry reads one row of the weights, for one multiply-add a value.
// The order of additions depends only on a row's own entries, so a row gets the same bits in any batch.
#include "common/device.cuh"
#include "sparse_matmul/sparse_matmul.h"

namespace jitney {
namespace {

// A warp takes one row and a strip of columns 128 bytes wide, which is one cache line an entry. Its groups of lanes
// take turns at the entries and meet through shuffles, so there is no shared memory and no barrier.
constexpr int kPacksPerStrip = 8;
constexpr int kEntryGroups = kWarpSize / kPacksPerStrip;
// Loads a thread issues before it waits for the first: 4 KiB in flight for each warp.
constexpr int kLoadsInFlight = 8;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

// Asking for few blocks at once leaves registers for the loads in flight.
template <typename T, int kPackSize>
__global__ void __launch_bounds__(kThreads, 4) multiply_kernel(SparseProblem problem, int64_t rows, int64_t strips) {
  using Values = Pack<T, kPackSize>;
  using Words = WordsOf<Values>;
  const T* __restrict__ weights = static_cast<const T*>(problem.weights);
  const T* __restrict__ values = static_cast<const T*>(problem.values);

  const int64_t warp = static_cast<int64_t>(blockIdx.x) * kWarps + threadIdx.x / kWarpSize;
  const int64_t row = warp / strips;
  if (row >= rows) return;
  const int lane = threadIdx.x % kWarpSize;
  const int group = lane / kPacksPerStrip;
  const int64_t column = (warp % strips * kPacksPerStrip + lane % kPacksPerStrip) * kPackSize;
  const int64_t offset = problem.spans[2 * row];
  int64_t count = problem.spans[2 * row + 1];
  if (column >= problem.width || !span_is_inside(offset, count, problem.entries)) count = 0;

  float sums[kPackSize] = {};
  for (int64_t first = group; first < count; first += kEntryGroups * kLoadsInFlight) {
    int64_t indices[kLoadsInFlight];
    T scales[kLoadsInFlight];
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int64_t position = first + load * kEntryGroups;
      const int64_t entry = offset + (position < count ? position : first);  // Always read: no branch parts the loads.
      indices[load] = problem.indices[entry];
      scales[load] = values ? values[entry] : T(1.0f);
    }
    bool kept[kLoadsInFlight];
    Words loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      kept[load] = (first + load * kEntryGroups < count) & (indices[load] >= 0) & (indices[load] < problem.depth);
      if (kept[load]) loaded[load] = *reinterpret_cast<const Words*>(weights + indices[load] * problem.width + column);
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const float scale = kept[load] ? static_cast<float>(scales[load]) : 0.0f;
      Values pack;
      memcpy(static_cast<void*>(&pack), &loaded[load], sizeof pack);
#pragma unroll
      for (int i = 0; i < kPackSize; ++i) sums[i] += scale * static_cast<float>(pack.values[i]);
    }
  }

  Values result;
#pragma unroll
  for (int i = 0; i < kPackSize; ++i) {
    for (int distance = kPacksPerStrip; distance < kWarpSize; distance *= 2) {
      sums[i] += __shfl_xor_sync(0xffffffff, sums[i], distance);
    }
    result.values[i] = T(sums[i]);
  }
  if (group == 0 && column < problem.width) {
    *reinterpret_cast<Values*>(static_cast<T*>(problem.product) + row * problem.width + column) = result;
  }
}

template <typename T>
cudaError_t launch_multiply(const SparseProblem& problem, int64_t rows, void* stream) {
  constexpr int kPackSize = kPackBytes / sizeof(T);
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(problem.weights) | reinterpret_cast<uintptr_t>(problem.product);
  const bool aligned = problem.width % kPackSize == 0 && addresses % kPackBytes == 0;
  const int strip_width = kPacksPerStrip * (aligned ? kPackSize : 1);
  const int64_t strips = (problem.width + strip_width - 1) / strip_width;
  return launch(aligned ? multiply_kernel<T, kPackSize> : multiply_kernel<T, 1>, (rows * strips + kWarps - 1) / kWarps,
                kThreads, stream, problem, rows, strips);
}

}  // namespace
}  // namespace jitney

int jitney_sparse_matmul_cuda(const int64_t* spans, const int64_t* indices, const void* weights, const void* values,
                              void* product, int64_t rows, int64_t entries, int64_t depth, int64_t width, int64_t fp16,
                              void* stream) {
  using namespace jitney;
  if (rows < 0 || entries < 0 || depth < 0 || width < 0) return cudaErrorInvalidValue;
  if (rows == 0 || width == 0) return cudaSuccess;
  const SparseProblem problem{spans, indices, weights, values, product, entries, depth, width, fp16 != 0};
  return fp16 ? launch_multiply<__half>(problem, rows, stream) : launch_multiply<float>(problem, rows, stream);
}
