#include "kernels.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "counts.h"
#include "devices.h"
#include "settings.h"

namespace standin {
namespace {

// By the address of each kernel's host function.
auto& mangled_names = *new std::map<const void*, std::string>;

// What <<<...>>> leaves for the kernel's host function to pick up.
struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local Configuration pushed_configuration;

void erase_all(std::string& text, const std::string& part) {
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part)) text.erase(at, part.size());
}

// "void space::kernel<float>(float*)" becomes "space::kernel".
std::string kernel_name(const void* function) {
  const auto found = mangled_names.find(function);
  if (found == mangled_names.end()) refuse(cudaErrorInvalidResourceHandle, "bad handle", "no such kernel");
  char* demangled = abi::__cxa_demangle(found->second.c_str(), nullptr, nullptr, nullptr);
  std::string name = demangled ? demangled : found->second;
  std::free(demangled);
  erase_all(name, "(anonymous namespace)::");
  name = name.substr(0, name.find_first_of("<("));
  erase_all(name, "void ");
  return name;
}

void launch_registered(const void* function, dim3 grid, dim3 block, cudaStream_t stream) {
  const std::string name = kernel_name(function);
  check_launch_shape(name, grid, block);
  launch_kernel(name, stream);
}

}  // namespace

void check_launch_shape(const std::string& name, dim3 grid, dim3 block) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  const bool is_empty = grid.x == 0 || grid.y == 0 || grid.z == 0 || threads == 0;
  const bool grid_fits = grid.x <= kMaxGridWidth && std::max(grid.y, grid.z) <= kMaxGridHeightAndDepth;
  const bool block_fits = threads <= kMaxThreadsPerBlock && block.z <= kMaxBlockDepth;
  if (is_empty || !grid_fits || !block_fits) refuse(cudaErrorInvalidConfiguration, "bad launch shape", name);
}

void launch_kernel(const std::string& name, cudaStream_t handle, Work compute) {
  const auto stream = find_stream(handle);
  enqueue_launch(*stream, [name, compute, gpu = stream->gpu] {
    count("kernels_by_name", name);
    count("kernels_by_gpu", std::to_string(gpu));
    if (compute) compute();
  });
  if (!stream->capture) count("launches");
}

extern "C" {

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return runtime_call(__func__, [&] { launch_registered(function, grid, block, stream); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void**) {
  return runtime_call(__func__, [&] {
    launch_registered(function, config->gridDim, config->blockDim, config->stream);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return runtime_call(__func__, [&] {
    *attributes = {};
    attributes->maxThreadsPerBlock = kMaxThreadsPerBlock;
    attributes->ptxVersion = attributes->binaryVersion = settings().sm;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return runtime_call(__func__, [&] { *blocks = 2; });
}

// The rest is called by the code that nvcc generates.

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void**, const void* function, char*, const char* mangled_name) {
  std::lock_guard<std::mutex> hold(state_lock());
  mangled_names[function] = mangled_name;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_configuration = {grid, block, shared_bytes, stream};
  return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pushed_configuration.grid;
  *block = pushed_configuration.block;
  *shared_bytes = pushed_configuration.shared_bytes;
  *stream = pushed_configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
}  // namespace standin
