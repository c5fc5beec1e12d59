#include <cuda_runtime.h>

#include "common/launcher.h"

const char* jitney_cuda_error_text(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }
