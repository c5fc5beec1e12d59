#include "devices.h"

#include <algorithm>
#include <cstring>

#include "calls.h"
#include "memory.h"
#include "settings.h"

namespace standin {
namespace {

cudaDeviceProp device_properties() {
  cudaDeviceProp gpu = {};
  std::strcpy(gpu.name, kGpuName);
  gpu.major = settings().sm / 10;
  gpu.minor = settings().sm % 10;
  gpu.totalGlobalMem = total_memory();
  gpu.l2CacheSize = 40 << 20;
  gpu.warpSize = 32;
  gpu.multiProcessorCount = 108;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxThreadsPerBlock = gpu.maxThreadsDim[0] = gpu.maxThreadsDim[1] = kMaxThreadsPerBlock;
  gpu.maxThreadsDim[2] = kMaxBlockDepth;
  gpu.maxGridSize[0] = kMaxGridWidth;
  gpu.maxGridSize[1] = gpu.maxGridSize[2] = kMaxGridHeightAndDepth;
  gpu.regsPerBlock = 65536;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin = 163 << 10;
  gpu.sharedMemPerMultiprocessor = 164 << 10;
  return gpu;
}

}  // namespace

int device_attribute(int attribute) {
  static const cudaDeviceProp gpu = device_properties();
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return gpu.major;
    case cudaDevAttrComputeCapabilityMinor: return gpu.minor;
    case cudaDevAttrWarpSize: return gpu.warpSize;
    case cudaDevAttrMultiProcessorCount: return gpu.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return gpu.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxThreadsPerBlock: return gpu.maxThreadsPerBlock;
    case cudaDevAttrMaxGridDimX: return gpu.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock: return gpu.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return gpu.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return gpu.sharedMemPerMultiprocessor;
    default: return 0;
  }
}

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  return runtime_query(__func__, [&] { *version = settings().driver_version; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return runtime_query(__func__, [&] { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* gpus) {
  return runtime_query(__func__, [&] { *gpus = settings().gpus; });
}

cudaError_t cudaGetDevice(int* gpu) {
  return runtime_query(__func__, [&] { *gpu = std::max(current_gpu(), 0); });
}

cudaError_t cudaSetDevice(int gpu) {
  return runtime_query(__func__, [&] {
    check_gpu_exists(gpu);
    current_gpu() = gpu;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  return runtime_query(__func__, [&] {
    check_gpu_exists(gpu);
    *properties = device_properties();
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return runtime_query(__func__, [&] {
    check_gpu_exists(gpu);
    *value = device_attribute(attribute);
  });
}

}  // extern "C"
}  // namespace standin
