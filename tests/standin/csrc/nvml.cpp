// NVIDIA's management library, for the GPU metrics. Memory is the stand-in's own; use and power are made up.
#include <cstdint>
#include <cstdio>

#include "calls.h"
#include "memory.h"
#include "settings.h"

namespace standin {
namespace {

constexpr int kNvmlInvalidArgument = 2;
constexpr int kNvmlNotSupported = 3;

// A GPU's number plus one, so that none is null.
using NvmlHandle = uintptr_t;

struct NvmlMemory {
  unsigned long long total, free, used;
};

struct NvmlUtilization {
  unsigned gpu, memory;
};

}  // namespace

extern "C" {

int nvmlInitWithFlags(unsigned) { return 0; }

int nvmlDeviceGetCount_v2(unsigned* gpus) {
  *gpus = settings().gpus;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(int gpu, NvmlHandle* handle) {
  if (gpu >= settings().gpus) return kNvmlInvalidArgument;
  *handle = gpu + 1;
  return 0;
}

int nvmlDeviceGetUUID(NvmlHandle handle, char* uuid, unsigned size) {
  std::snprintf(uuid, size, "GPU-standin-%d", static_cast<int>(handle - 1));
  return 0;
}

int nvmlDeviceGetMemoryInfo(NvmlHandle handle, NvmlMemory* memory) {
  std::lock_guard<std::mutex> hold(state_lock());
  const int gpu = handle - 1;
  *memory = {total_memory(), free_memory(gpu), usage_of(gpu).now};
  return 0;
}

// Only the first GPU reports its use. The others decline, as a MIG slice does.
int nvmlDeviceGetUtilizationRates(NvmlHandle handle, NvmlUtilization* percent) {
  if (handle != 1) return kNvmlNotSupported;
  *percent = {40, 0};
  return 0;
}

int nvmlDeviceGetPowerUsage(NvmlHandle, unsigned* milliwatts) {
  *milliwatts = 71500;
  return 0;
}

}  // extern "C"
}  // namespace standin
