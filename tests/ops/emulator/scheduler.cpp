// Runs a grid one block at a time, with the block's threads as fibers or as real threads.
#include <pthread.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "cuda_runtime.h"

namespace emulator {
namespace {

// Fibers: each warp runs as far as it can before the next starts, so a missing barrier gives a wrong answer in at
// least one of the two orders.
namespace fibers {

// A fiber is in one of these states, or else at the barrier on the source line with that number.
constexpr int kReady = 0, kAtShuffle = -1, kFinished = -2;

int states[kMaxThreads];
ucontext_t contexts[kMaxThreads], scheduler;
char stacks[kMaxThreads][64 << 10];
const std::function<void()>* body;

void pause(int state) {
  states[threadIdx.x] = state;
  swapcontext(&contexts[threadIdx.x], &scheduler);
}

void start(unsigned thread) {
  ucontext_t& context = contexts[thread];
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = sizeof stacks[thread];
  makecontext(&context, [] { (*body)(), pause(kFinished); }, 0);
  states[thread] = kReady;
}

unsigned in_order(unsigned index, unsigned count) { return schedule == Schedule::kForward ? index : count - 1 - index; }

void run_warp(unsigned first) {
  long at_shuffle;
  do {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      threadIdx.x = first + in_order(lane, kWarpSize);
      swapcontext(&scheduler, &contexts[threadIdx.x]);
    }
    at_shuffle = std::count(states + first, states + first + kWarpSize, kAtShuffle);
  } while (at_shuffle == kWarpSize);
  if (at_shuffle != 0) fail("divergent shuffle: only part of a warp reached it");
}

void run_grid(const std::function<void()>& kernel) {
  body = &kernel;
  const unsigned warps = blockDim.x / kWarpSize;
  for (unsigned block = 0; block < gridDim.x; ++block) {
    blockIdx.x = in_order(block, gridDim.x);
    for (unsigned thread = 0; thread < blockDim.x; ++thread) start(thread);
    do {
      for (unsigned warp = 0; warp < warps; ++warp) run_warp(in_order(warp, warps) * kWarpSize);
      if (std::count(states, states + blockDim.x, states[0]) != blockDim.x) {
        fail("divergent barrier: only part of a block reached it");
      }
    } while (states[0] != kFinished);
  }
}

}  // namespace fibers

// Real threads, which the sanitizers understand. A divergent barrier hangs here; the fibers report it.
namespace threads {

pthread_barrier_t in_block, between_blocks, in_warp[kMaxThreads / kWarpSize];

void run_grid(const std::function<void()>& kernel) {
  pthread_barrier_init(&in_block, nullptr, blockDim.x);
  pthread_barrier_init(&between_blocks, nullptr, blockDim.x);
  for (auto& barrier : in_warp) pthread_barrier_init(&barrier, nullptr, kWarpSize);
  std::vector<std::thread> running;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    running.emplace_back([&kernel, thread] {
      threadIdx.x = thread;
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        kernel();
        pthread_barrier_wait(&between_blocks);
      }
    });
  }
  for (auto& thread : running) thread.join();
  pthread_barrier_destroy(&in_block);
  pthread_barrier_destroy(&between_blocks);
  for (auto& barrier : in_warp) pthread_barrier_destroy(&barrier);
}

}  // namespace threads

void warp_barrier() {
  if (schedule != Schedule::kThreads) return fibers::pause(fibers::kAtShuffle);
  pthread_barrier_wait(&threads::in_warp[threadIdx.x / kWarpSize]);
}

}  // namespace

void fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::_Exit(1);
}

void run_grid(const std::function<void()>& kernel) {
  schedule == Schedule::kThreads ? threads::run_grid(kernel) : fibers::run_grid(kernel);
}

void block_barrier(int line) {
  if (schedule != Schedule::kThreads) return fibers::pause(line);
  pthread_barrier_wait(&threads::in_block);
}

bool block_any(bool vote, int line) {
  static bool votes[kMaxThreads];
  votes[threadIdx.x] = vote;
  block_barrier(line);
  const bool any = std::memchr(votes, true, blockDim.x) != nullptr;
  block_barrier(line);
  return any;
}

uint64_t exchange(uint64_t value, unsigned source_lane) {
  static uint64_t offered[kMaxThreads];
  offered[threadIdx.x] = value;
  warp_barrier();
  value = offered[threadIdx.x / kWarpSize * kWarpSize + source_lane];
  warp_barrier();
  return value;
}

}  // namespace emulator
