// The rest of what onnxruntime's provider links or looks up. It does not load if one of its imports is in no file.
#include "calls.h"
#include "counts.h"

namespace standin {
namespace {

int call_stub(const char* name) {
  std::lock_guard<std::mutex> hold(state_lock());
  count("stubs", name);
  return 0;
}

int call_missing(const char* name) {
  return runtime_query(name, [] { refuse(cudaErrorNotSupported, "missing call", "the stand-in lacks it"); });
}

}  // namespace

// The label gives the function its name in the library, whatever CUDA's headers declare under that name.
#define EXPORT_AS(name, handler)                \
  int export_##name() __asm__(#name);           \
  int export_##name() { return handler(#name); }

// These succeed, do nothing, and are counted. They only describe work whose values the stand-in does not compute.
#define STUB(name) EXPORT_AS(name, call_stub)

STUB(cudaFuncSetAttribute)
STUB(cublasLtMatmulDescCreate)
STUB(cublasLtMatmulDescDestroy)
STUB(cublasLtMatmulDescSetAttribute)
STUB(cublasLtMatmulPreferenceCreate)
STUB(cublasLtMatmulPreferenceDestroy)
STUB(cublasLtMatmulPreferenceSetAttribute)
STUB(cublasLtMatrixLayoutCreate)
STUB(cublasLtMatrixLayoutDestroy)
STUB(cublasLtMatrixLayoutSetAttribute)
STUB(cudnnBackendFinalize)
STUB(cudnnBackendSetAttribute)
STUB(cudnnCreateActivationDescriptor)
STUB(cudnnCreateConvolutionDescriptor)
STUB(cudnnCreateFilterDescriptor)
STUB(cudnnCreateLRNDescriptor)
STUB(cudnnCreatePoolingDescriptor)
STUB(cudnnCreateReduceTensorDescriptor)
STUB(cudnnCreateTensorDescriptor)
STUB(cudnnDestroyActivationDescriptor)
STUB(cudnnDestroyConvolutionDescriptor)
STUB(cudnnDestroyFilterDescriptor)
STUB(cudnnDestroyLRNDescriptor)
STUB(cudnnDestroyPoolingDescriptor)
STUB(cudnnDestroyReduceTensorDescriptor)
STUB(cudnnDestroyTensorDescriptor)
STUB(cudnnDeriveBNTensorDescriptor)
STUB(cudnnSetActivationDescriptor)
STUB(cudnnSetConvolutionGroupCount)
STUB(cudnnSetConvolutionMathType)
STUB(cudnnSetConvolutionNdDescriptor)
STUB(cudnnSetFilterNdDescriptor)
STUB(cudnnSetLRNDescriptor)
STUB(cudnnSetPoolingNdDescriptor)
STUB(cudnnSetReduceTensorDescriptor)
STUB(cudnnSetTensorNdDescriptor)

// These fail, and count as violations. Write one properly when the server comes to need it.
#define MISSING(name) EXPORT_AS(name, call_missing)

MISSING(cuTensorMapEncodeTiled)
MISSING(cublasDcopy_v2)
MISSING(cublasDgetrfBatched)
MISSING(cublasDgetriBatched)
MISSING(cublasSgetrfBatched)
MISSING(cublasSgetriBatched)
MISSING(cublasLtMatmulAlgoConfigSetAttribute)
MISSING(cublasLtMatmulAlgoInit)
MISSING(cublasLtMatrixTransform)
MISSING(cublasLtMatrixTransformDescCreate)
MISSING(cublasLtMatrixTransformDescDestroy)
MISSING(cudaDeviceGetStreamPriorityRange)
MISSING(cudaEventElapsedTime)
MISSING(cudaEventRecordWithFlags)
MISSING(cudaFreeAsync)
MISSING(cudaGetDriverEntryPointByVersion)
MISSING(cudaHostGetDevicePointer)
MISSING(cudaHostRegister)
MISSING(cudaHostUnregister)
MISSING(cudaKernelSetAttributeForDevice)
MISSING(cudaLaunchCooperativeKernel)
MISSING(cudaLibraryGetKernel)
MISSING(cudaLibraryLoadData)
MISSING(cudaLibraryUnload)
MISSING(cudaMallocFromPoolAsync)
MISSING(cudaMemPoolCreate)
MISSING(cudaMemPoolDestroy)
MISSING(cudaMemPoolGetAttribute)
MISSING(cudaMemPoolSetAttribute)
MISSING(cudaMemPoolTrimTo)
MISSING(cudaMemcpyFromSymbol)
MISSING(cudaStreamCreateWithPriority)
MISSING(cudnnCreateDropoutDescriptor)
MISSING(cudnnCreateRNNDataDescriptor)
MISSING(cudnnCreateRNNDescriptor)
MISSING(cudnnDestroyDropoutDescriptor)
MISSING(cudnnDestroyRNNDataDescriptor)
MISSING(cudnnDestroyRNNDescriptor)
MISSING(cudnnDropoutGetStatesSize)
MISSING(cudnnFindConvolutionForwardAlgorithmEx)
MISSING(cudnnGetRNNTempSpaceSizes)
MISSING(cudnnGetRNNWeightParams)
MISSING(cudnnGetTensorNdDescriptor)
MISSING(cudnnRNNForward)
MISSING(cudnnSetDropoutDescriptor)
MISSING(cudnnSetRNNDataDescriptor)
MISSING(cudnnSetRNNDescriptor_v8)

}  // namespace standin
