// Building blocks for the CUDA kernels.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace jitney {

constexpr int kWarpSize = 32;
// The widest load that a thread can issue.
constexpr int kPackBytes = 16;

// Stands for <<<...>>>, which the host emulator's compiler could not parse.
template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int64_t blocks, int threads, void* stream, Arguments... arguments) {
  if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(stream);
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Neighbouring values that move in one instruction, if their address is a multiple of the pack's size.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T values[kCount];
};

// The form in which to load a pack: nvcc would split FP16 pairs right after each load, and so wait for it.
template <typename Values>
using WordsOf = std::conditional_t<sizeof(Values) == kPackBytes, Pack<uint32_t, kPackBytes / 4>, Values>;

// Combines one value from each thread and gives the result to all. Every thread of the block must call it.
template <int kThreads, typename T, typename Combine>
__device__ T block_reduce(T value, Combine combine) {
  static_assert(kThreads % kWarpSize == 0);
  __shared__ T of_warp[kThreads / kWarpSize];
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < kThreads / kWarpSize; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();  // A second call would overwrite of_warp.
  return value;
}

}  // namespace jitney
