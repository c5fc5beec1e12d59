// What the GPUs say they are: A100s, but for their name, memory and compute capability.
#pragma once

namespace standin {

constexpr char kGpuName[] = "Stand-in";
constexpr int kMaxThreadsPerBlock = 1024;
constexpr int kMaxBlockDepth = 64;
constexpr int kMaxGridWidth = 2147483647;
constexpr int kMaxGridHeightAndDepth = 65535;

// The runtime and the driver number attributes alike. One that is not listed is 0.
int device_attribute(int attribute);

}  // namespace standin
