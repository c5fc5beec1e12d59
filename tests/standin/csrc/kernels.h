// Kernel launches, which are checked and counted. Nothing here runs a kernel's code.
#pragma once

#include "calls.h"
#include "streams.h"

namespace standin {

void check_launch_shape(const std::string& name, dim3 grid, dim3 block);
// `compute` is for the few kernels whose values the stand-in works out.
void launch_kernel(const std::string& name, cudaStream_t stream, Work compute = nullptr);

}  // namespace standin
