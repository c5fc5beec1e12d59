// cuDNN. Each operation counts as one kernel, and there is one engine for it, which needs no workspace.
// As for cuBLAS, the types are declared here, and trailing arguments that are not read are left out.
#include <cstdint>

#include "calls.h"
#include "kernels.h"

namespace standin {
namespace {

constexpr int kCudnnNotInitialized = 1001;
constexpr int kCudnnExecutionFailed = 5000;

// From cudnnBackendAttributeName_t and cudnnBackendAttributeType_t.
constexpr int kHeuristicResults = 202;
constexpr int kEngineOfConfiguration = 300;
constexpr int kInt64Attribute = 3;
constexpr int kInt32Attribute = 23;

struct CudnnHandle {
  cudaStream_t stream = nullptr;
};

struct ConvolutionAlgorithm {
  int algorithm;
  int status;
  float time;
  size_t workspace_size;
  int determinism;
  int math_type;
  int reserved[3];
};

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return 91300; }

const char* cudnnGetErrorString(int status) {
  return status == kCudnnNotInitialized ? "CUDNN_STATUS_NOT_INITIALIZED" : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char* message, size_t size) {
  if (size > 0) message[0] = '\0';
}

int cudnnCreate(CudnnHandle** handle) {
  return library_call(__func__, kCudnnNotInitialized, [&] { *handle = new CudnnHandle; });
}

int cudnnDestroy(CudnnHandle* handle) {
  delete handle;
  return 0;
}

int cudnnSetStream(CudnnHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

int cudnnGetStream(CudnnHandle* handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return 0;
}

int cudnnBackendCreateDescriptor(int /*type*/, char** descriptor) {
  *descriptor = new char;
  return 0;
}

int cudnnBackendDestroyDescriptor(char* descriptor) {
  delete descriptor;
  return 0;
}

// Every number is 0, and every list is empty but those that lead to the one engine.
int cudnnBackendGetAttribute(void* /*descriptor*/, int name, int type, int64_t wanted, int64_t* found, void* values) {
  const bool has_one = name == kHeuristicResults || name == kEngineOfConfiguration || type == kInt64Attribute;
  if (found) *found = has_one ? 1 : 0;
  if (values == nullptr || wanted == 0) return 0;
  if (type == kInt64Attribute) *static_cast<int64_t*>(values) = 0;
  if (type == kInt32Attribute) *static_cast<int32_t*>(values) = 0;
  return 0;
}

int cudnnGetConvolutionForwardAlgorithm_v7(void* /*handle*/, void* /*x*/, void* /*filter*/, void* /*convolution*/,
                                           void* /*y*/, int /*wanted*/, int* found, ConvolutionAlgorithm* results) {
  results[0] = {};
  *found = 1;
  return 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(void* /*handle*/, void* /*x*/, void* /*filter*/, void* /*convolution*/,
                                            void* /*y*/, int /*algorithm*/, size_t* size) {
  *size = 0;
  return 0;
}

int cudnnGetReductionWorkspaceSize(void* /*handle*/, void* /*reduction*/, void* /*x*/, void* /*y*/, size_t* size) {
  *size = 0;
  return 0;
}

int cudnnGetReductionIndicesSize(void* /*handle*/, void* /*reduction*/, void* /*x*/, void* /*y*/, size_t* size) {
  *size = 0;
  return 0;
}

#define CUDNN_KERNEL(name)                                                                           \
  int name(CudnnHandle* handle) {                                                                    \
    return library_call(#name, kCudnnExecutionFailed, [&] { launch_kernel(#name, handle->stream); }); \
  }

CUDNN_KERNEL(cudnnActivationForward)
CUDNN_KERNEL(cudnnAddTensor)
CUDNN_KERNEL(cudnnBackendExecute)
CUDNN_KERNEL(cudnnBatchNormalizationForwardInference)
CUDNN_KERNEL(cudnnBatchNormalizationForwardTraining)
CUDNN_KERNEL(cudnnConvolutionBiasActivationForward)
CUDNN_KERNEL(cudnnConvolutionForward)
CUDNN_KERNEL(cudnnLRNCrossChannelForward)
CUDNN_KERNEL(cudnnPoolingForward)
CUDNN_KERNEL(cudnnReduceTensor)
CUDNN_KERNEL(cudnnSoftmaxForward)

}  // extern "C"
}  // namespace standin
