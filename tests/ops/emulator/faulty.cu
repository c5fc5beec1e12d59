// Reverses 64 floats through shared memory, with a choice of faults for the emulator to catch.
#include "common/device.cuh"

enum Fault { kNone, kMissingBarrier, kDivergentBarrier, kDivergentShuffle, kOverrun, kSharedOverrun, kWrongStream };

constexpr int kCount = 64;

__global__ void reverse(const jitney::Pack<float, 2>* pairs, float* reversed, int64_t fault) {
  __shared__ float staged[kCount];
  const int thread = threadIdx.x;
  const jitney::Pack<float, 2> pair = pairs[thread / 2];
  staged[thread + (fault == kSharedOverrun)] = pair.values[thread % 2];
  if (fault == kDivergentShuffle && thread % 2 == 0) __shfl_xor_sync(0xffffffff, thread, 1);
  if (fault != kMissingBarrier && (fault != kDivergentBarrier || thread < 32)) __syncthreads();
  reversed[thread + (fault == kOverrun)] = staged[kCount - 1 - thread];
}

int launch_reverse(const jitney::Pack<float, 2>* pairs, float* reversed, int64_t fault, void* stream) {
  return jitney::launch(reverse, 1, kCount, fault == kWrongStream ? nullptr : stream, pairs, reversed, fault);
}
