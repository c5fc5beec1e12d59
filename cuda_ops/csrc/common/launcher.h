// A launcher is the plain C function that queues an op's CUDA kernels:
//
//   int jitney_<op>_cuda(inputs..., outputs..., int64_t and double settings..., void* stream)
//
// It takes device pointers, neither allocates nor synchronises, and returns a cudaError_t.
#pragma once

#define JITNEY_EXPORT extern "C" __attribute__((visibility("default")))

// Marks arithmetic that an op's CPU and CUDA kernels share.
#ifdef __CUDACC__
#define JITNEY_SHARED __host__ __device__ inline
#else
#define JITNEY_SHARED inline
#endif

JITNEY_EXPORT const char* jitney_cuda_error_text(int error);
