// The part of onnxruntime's C API that we use, because no wheel ships its headers.
//
// The API is a table of functions that only ever grows at its end. `skip_to_N` stands for the unused slots before
// slot N. Names are onnxruntime's, so that tests/ops/test_ort_api.py can compare each with the real header.
#pragma once

#include <cstddef>
#include <cstdint>

struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtShapeInferContext;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;

namespace ort {

constexpr uint32_t kApiVersion = 24;

constexpr int ORT_FAIL = 1;
constexpr int ORT_INVALID_ARGUMENT = 2;
constexpr int ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT = 1;
constexpr int ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8 = 2;
constexpr int ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 = 6;
constexpr int ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 = 7;
constexpr int ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 = 10;
constexpr int INPUT_OUTPUT_REQUIRED = 0;
constexpr int INPUT_OUTPUT_OPTIONAL = 1;
constexpr int ORT_OP_ATTR_INT = 1;
constexpr int ORT_OP_ATTR_STRING = 5;
constexpr int OrtMemTypeDefault = 0;

struct CustomOp;

struct Api {
  OrtStatus* (*CreateStatus)(int code, const char* message);
  void* skip_to_2[1];
  const char* (*GetErrorMessage)(const OrtStatus*);
  void* skip_to_26[23];
  OrtStatus* (*CreateCustomOpDomain)(const char* name, OrtCustomOpDomain**);
  OrtStatus* (*CustomOpDomain_Add)(OrtCustomOpDomain*, const CustomOp*);
  OrtStatus* (*AddCustomOpDomain)(OrtSessionOptions*, OrtCustomOpDomain*);
  void* skip_to_51[22];
  OrtStatus* (*GetTensorMutableData)(OrtValue*, void**);
  void* skip_to_57[5];
  OrtStatus* (*CreateTensorTypeAndShapeInfo)(OrtTensorTypeAndShapeInfo**);
  OrtStatus* (*SetTensorElementType)(OrtTensorTypeAndShapeInfo*, int type);
  OrtStatus* (*SetDimensions)(OrtTensorTypeAndShapeInfo*, const int64_t* sizes, size_t rank);
  OrtStatus* (*GetTensorElementType)(const OrtTensorTypeAndShapeInfo*, int* type);
  OrtStatus* (*GetDimensionsCount)(const OrtTensorTypeAndShapeInfo*, size_t* rank);
  OrtStatus* (*GetDimensions)(const OrtTensorTypeAndShapeInfo*, int64_t* sizes, size_t rank);
  OrtStatus* (*GetSymbolicDimensions)(const OrtTensorTypeAndShapeInfo*, const char** names, size_t rank);
  void* skip_to_85[21];
  OrtStatus* (*KernelInfoGetAttribute_float)(const OrtKernelInfo*, const char* name, float*);
  OrtStatus* (*KernelInfoGetAttribute_int64)(const OrtKernelInfo*, const char* name, int64_t*);
  OrtStatus* (*KernelInfoGetAttribute_string)(const OrtKernelInfo*, const char* name, char*, size_t* size);
  OrtStatus* (*KernelContext_GetInputCount)(const OrtKernelContext*, size_t* count);
  void* skip_to_90[1];
  OrtStatus* (*KernelContext_GetInput)(const OrtKernelContext*, size_t index, const OrtValue**);
  OrtStatus* (*KernelContext_GetOutput)(OrtKernelContext*, size_t index, const int64_t* sizes, size_t rank, OrtValue**);
  void* skip_to_93[1];
  void (*ReleaseStatus)(OrtStatus*);
  void* skip_to_99[5];
  void (*ReleaseTensorTypeAndShapeInfo)(OrtTensorTypeAndShapeInfo*);
  void* skip_to_162[62];
  OrtStatus* (*KernelInfoGetAttributeArray_float)(const OrtKernelInfo*, const char* name, float*, size_t* size);
  OrtStatus* (*KernelInfoGetAttributeArray_int64)(const OrtKernelInfo*, const char* name, int64_t*, size_t* size);
  void* skip_to_193[29];
  OrtStatus* (*KernelContext_GetGPUComputeStream)(const OrtKernelContext*, void** stream);
  void* skip_to_268[74];
  OrtStatus* (*ShapeInferContext_GetInputTypeShape)(const OrtShapeInferContext*, size_t, OrtTensorTypeAndShapeInfo**);
  OrtStatus* (*ShapeInferContext_GetAttribute)(const OrtShapeInferContext*, const char* name, const OrtOpAttr**);
  OrtStatus* (*ShapeInferContext_SetOutputTypeShape)(const OrtShapeInferContext*, size_t index,
                                                     const OrtTensorTypeAndShapeInfo*);
  OrtStatus* (*SetSymbolicDimensions)(OrtTensorTypeAndShapeInfo*, const char** names, size_t rank);
  OrtStatus* (*ReadOpAttr)(const OrtOpAttr*, int type, void* value, size_t capacity, size_t* size);
  void* skip_to_274[1];
  OrtStatus* (*KernelContext_ParallelFor)(const OrtKernelContext*, void (*task)(void*, size_t), size_t count,
                                          size_t max_batches, void* argument);
  void* skip_to_378[103];
  OrtStatus* (*GetTensorData)(const OrtValue*, const void**);
  void* skip_to_414[35];
  OrtStatus* (*GetTensorElementTypeAndShapeDataReference)(const OrtValue*, int* type, const int64_t** sizes,
                                                          size_t* rank);
};

struct ApiBase {
  const Api* (*GetApi)(uint32_t version);
};

// We fill this table in and onnxruntime calls it. Skipped slots stay null.
struct CustomOp {
  uint32_t version;
  void* skip_to_2[1];
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  int (*GetInputType)(const CustomOp*, size_t index);
  size_t (*GetInputTypeCount)(const CustomOp*);
  int (*GetOutputType)(const CustomOp*, size_t index);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* skip_to_9[1];
  void (*KernelDestroy)(void* kernel);
  int (*GetInputCharacteristic)(const CustomOp*, size_t index);
  int (*GetOutputCharacteristic)(const CustomOp*, size_t index);
  int (*GetInputMemoryType)(const CustomOp*, size_t index);
  void* skip_to_17[4];
  OrtStatus* (*CreateKernelV2)(const CustomOp*, const Api*, const OrtKernelInfo*, void** kernel);
  OrtStatus* (*KernelComputeV2)(void* kernel, OrtKernelContext*);
  OrtStatus* (*InferOutputShapeFn)(const CustomOp*, OrtShapeInferContext*);
  void* skip_to_26[6];
};

}  // namespace ort
