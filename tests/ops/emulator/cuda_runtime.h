// Stands in for CUDA's header, so that a host compiler builds a .cu file unchanged. Add what new kernels need.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __launch_bounds__(...)
// Blocks run one after another, so they can take turns with one variable.
#define __shared__ static
#define __syncthreads() emulator::block_barrier(__LINE__)
#define __syncthreads_or(vote) emulator::block_any(vote, __LINE__)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline thread_local dim3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorInvalidConfiguration = 9 };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

namespace emulator {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMaxThreads = 1024;

enum class Schedule { kForward, kBackward, kThreads };
inline Schedule schedule;

// The stream that the launcher is given, and must launch on.
inline char stream;

[[noreturn]] void fail(const char* message);
void run_grid(const std::function<void()>& kernel);
void block_barrier(int line);
bool block_any(bool vote, int line);
uint64_t exchange(uint64_t value, unsigned source_lane);

}  // namespace emulator

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  gridDim = config->gridDim;
  blockDim = config->blockDim;
  if (gridDim.x == 0 || blockDim.x == 0 || blockDim.x > emulator::kMaxThreads) return cudaErrorInvalidConfiguration;
  if (static_cast<void*>(config->stream) != &emulator::stream) emulator::fail("launch on the wrong stream");
  if (gridDim.y * gridDim.z * blockDim.y * blockDim.z != 1 || blockDim.x % emulator::kWarpSize != 0) {
    emulator::fail("only one-dimensional launches of whole warps are emulated");
  }
  emulator::run_grid([&] { kernel(arguments...); });
  return cudaSuccess;
}

template <typename T>
T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  if (lanes != 0xffffffff) emulator::fail("only shuffles of a whole warp are emulated");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::exchange(bits, (threadIdx.x % emulator::kWarpSize) ^ distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline double rsqrt(double value) { return 1 / std::sqrt(value); }

inline int atomicAdd(int* target, int value) { return __atomic_fetch_add(target, value, __ATOMIC_RELAXED); }

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline float __uint_as_float(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

// Each hexadecimal digit of the selector picks one of the eight bytes.
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int digit = 0; digit < 4; ++digit) picked |= (bytes >> 8 * (selector >> 4 * digit & 7) & 0xff) << 8 * digit;
  return picked;
}
