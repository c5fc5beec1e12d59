// The driver's calls, for cuda-bindings and onnxruntime. cuda.h renames many of them to *_v2.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <vector>

#include "calls.h"
#include "capture.h"
#include "copies.h"
#include "devices.h"
#include "events.h"
#include "kernels.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

namespace standin {
namespace {

constexpr uintptr_t kFirstContext = 0x100;

// The contexts that lie under the current one.
thread_local std::vector<int> context_stack;

CUcontext context_of(int gpu) { return gpu == kNoContext ? nullptr : reinterpret_cast<CUcontext>(kFirstContext + gpu); }

int gpu_of(CUcontext context) {
  if (context == nullptr) return kNoContext;
  const uintptr_t gpu = reinterpret_cast<uintptr_t>(context) - kFirstContext;
  if (gpu >= static_cast<uintptr_t>(settings().gpus)) {
    refuse(cudaErrorDeviceUninitialized, "bad handle", "no such context");
  }
  return gpu;
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

void* exported(const std::string& name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return dlsym(library, name.c_str());
}

}  // namespace

extern "C" {

// A call that the stand-in lacks is not found, and cuda-bindings raises if it is then made.
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* status) {
  *function = exported(std::string(name) + "_v2");
  if (*function == nullptr) *function = exported(name);
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

// Devices

CUresult cuInit(unsigned) {
  return driver_query(__func__, [] {
    if (settings().init_status != 0) throw Failure{static_cast<cudaError_t>(settings().init_status)};
    if (settings().gpus == 0) throw Failure{cudaErrorNoDevice};
  });
}

CUresult cuDriverGetVersion(int* version) {
  return driver_query(__func__, [&] { *version = settings().driver_version; });
}

CUresult cuDeviceGetCount(int* gpus) {
  return driver_query(__func__, [&] { *gpus = settings().gpus; });
}

CUresult cuDeviceGet(CUdevice* device, int gpu) {
  return driver_query(__func__, [&] {
    check_gpu_exists(gpu);
    *device = gpu;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice gpu) {
  return driver_query(__func__, [&] {
    check_gpu_exists(gpu);
    std::snprintf(name, size, "%s", kGpuName);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  return driver_query(__func__, [&] {
    check_gpu_exists(gpu);
    *value = device_attribute(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice gpu) {
  return driver_query(__func__, [&] {
    check_gpu_exists(gpu);
    *size = total_memory();
  });
}

// Contexts

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  return driver_query(__func__, [&] {
    check_gpu_exists(gpu);
    *context = context_of(gpu);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  return driver_query(__func__, [&] { check_gpu_exists(gpu); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_query(__func__, [&] { *context = context_of(current_gpu()); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_query(__func__, [&] { current_gpu() = gpu_of(context); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return driver_query(__func__, [&] {
    const int gpu = gpu_of(context);
    context_stack.push_back(current_gpu());
    current_gpu() = gpu;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return driver_query(__func__, [&] {
    if (current_gpu() == kNoContext) refuse(cudaErrorDeviceUninitialized, "no context", "none is current");
    if (context) *context = context_of(current_gpu());
    current_gpu() = context_stack.empty() ? kNoContext : context_stack.back();
    if (!context_stack.empty()) context_stack.pop_back();
  });
}

CUresult cuCtxSynchronize() { return driver_call(__func__, synchronize_device); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return driver_query(__func__, [&] {
    const cudaStreamCaptureMode previous = thread_capture_mode();
    thread_capture_mode() = static_cast<cudaStreamCaptureMode>(*mode);
    *mode = static_cast<CUstreamCaptureMode>(previous);
  });
}

// Memory

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return driver_call(__func__, [&] {
    *available = free_memory(current_gpu());
    *total = total_memory();
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return driver_call(__func__, [&] {
    if (size == 0) refuse(cudaErrorInvalidValue, "bad argument", "the size is 0");
    *address = reinterpret_cast<CUdeviceptr>(allocate(current_gpu(), size));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return driver_call(__func__, [&] { release(pointer(address), Place::kDevice); });
}

CUresult cuMemAllocHost(void** address, size_t size) {
  return driver_call(__func__, [&] { *address = allocate(kPinned, size); });
}

CUresult cuMemFreeHost(void* address) {
  return driver_call(__func__, [&] { release(address, Place::kPinnedHost); });
}

// Copies

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t size) {
  return driver_call(__func__, [&] { copy_blocking({pointer(target), source, size}, cudaMemcpyHostToDevice); });
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t size) {
  return driver_call(__func__, [&] { copy_blocking({target, pointer(source), size}, cudaMemcpyDeviceToHost); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream stream) {
  return driver_call(__func__, [&] { copy_async({pointer(target), source, size}, cudaMemcpyHostToDevice, stream); });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream stream) {
  return driver_call(__func__, [&] { copy_async({target, pointer(source), size}, cudaMemcpyDeviceToHost, stream); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return driver_call(__func__, [&] {
    copy_async({pointer(target), pointer(source), size}, cudaMemcpyDeviceToDevice, stream);
  });
}

// Streams and events, whose handles are also the runtime's

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return driver_call(__func__, [&] { *stream = create_stream(flags); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return driver_call(__func__, [&] { destroy_stream(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return driver_call(__func__, [&] { synchronize_stream(stream, "stream"); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return driver_call(__func__, [&] { make_stream_wait(stream, event, flags); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return driver_call(__func__, [&] { *event = create_event(flags); });
}

CUresult cuEventDestroy(CUevent event) {
  return driver_call(__func__, [&] { destroy_event(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driver_call(__func__, [&] { record_event(event, stream); });
}

CUresult cuEventSynchronize(CUevent event) {
  return driver_call(__func__, [&] { synchronize_event(event, "event"); });
}

// Modules, from which onnxruntime loads its fused attention. A function's handle points to its name.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver_call(__func__, [&] { *module = static_cast<CUmodule>(const_cast<void*>(image)); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return driver_call(__func__, [&] { *function = reinterpret_cast<CUfunction>(new std::string(name)); });
}

CUresult cuModuleUnload(CUmodule) {
  return driver_query(__func__, [] {});
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) {
  return driver_call(__func__, [] {});
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream, void**, void**) {
  return driver_call(__func__, [&] {
    const std::string& name = *reinterpret_cast<std::string*>(function);
    check_launch_shape(name, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z});
    launch_kernel(name, stream);
  });
}

}  // extern "C"
}  // namespace standin
