// What an op sees of onnxruntime. An op reports bad input by throwing std::invalid_argument.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "glue/ort_api.h"

namespace jitney {

// Guard calls to launchers with `if constexpr (kHasCuda)`, so that a build without them links.
constexpr bool kHasCuda = JITNEY_CUDA;

constexpr int kFloat32 = ort::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr int kFloat16 = ort::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
constexpr int kUint8 = ort::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
constexpr int kInt32 = ort::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
constexpr int kInt64 = ort::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;

// Set once, when the library is first registered.
inline const ort::Api* api = nullptr;

// Throw if a call to onnxruntime, or to a launcher, failed.
void check(OrtStatus* status);
void check_launch(int cuda_error);

using Shape = std::vector<int64_t>;
std::string to_string(const Shape& shape);

struct Tensor {
  int type;
  Shape shape;
  const void* data;
};

[[noreturn]] void refuse_attribute(const char* name, const std::string& requirement);

// A node's attributes. One of the wrong type is an error, never the fallback. One with no fallback is required.
class Attributes {
 public:
  explicit Attributes(const OrtKernelInfo* info) : info_(info) {}
  int64_t integer(const char* name, int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  bool flag(const char* name) const;
  float real(const char* name, std::optional<float> fallback = {}) const;
  // As many as the fallback has.
  std::vector<float> reals(const char* name, const std::vector<float>& fallback) const;
  // The position of a string among `choices`, the first of which is the fallback.
  int64_t choice(const char* name, const std::vector<std::string>& choices) const;

 private:
  std::string text(const char* name, const std::string& fallback) const;
  void require_absent(const char* name, const char* expected_type) const;
  const OrtKernelInfo* info_;
};

// One run of a node. On CUDA, the data of inputs and outputs is device memory.
class Run {
 public:
  Run(OrtKernelContext* context, bool on_cuda) : context_(context), on_cuda_(on_cuda) {}
  Tensor input(size_t index) const;
  bool has_input(size_t index) const;
  void* output(size_t index, const Shape& shape) const;
  bool on_cuda() const { return on_cuda_; }
  void* cuda_stream() const;
  // Calls task(begin, end) on ranges that cover [0, count), on the session's threads if there is enough work.
  void parallel_for(int64_t count, int64_t values_per_item, const std::function<void(int64_t, int64_t)>& task) const;

 private:
  OrtKernelContext* context_;
  bool on_cuda_;
};

// An axis as known at load: `size` is -1 unless it is fixed, and `name` may be empty.
struct Axis {
  int64_t size;
  std::string name;
};

class ShapeInference {
 public:
  explicit ShapeInference(const OrtShapeInferContext* context) : context_(context) {}
  // No axes: a scalar, or a tensor of unknown rank.
  std::vector<Axis> input_axes(size_t index) const;
  // Unknown, if the input has no such axis.
  Axis input_axis(size_t index, size_t axis) const;
  int input_type(size_t index) const;
  // The fallback also stands for an attribute of another type, which creating the kernel reports.
  int64_t integer(const char* name, int64_t fallback) const;
  // Empty, unless the attribute is a short string.
  std::string text(const char* name) const;
  void set_output(size_t index, int type, const std::vector<Axis>& axes) const;

 private:
  const OrtTensorTypeAndShapeInfo* input(size_t index) const;
  const OrtShapeInferContext* context_;
};

// Several threads may call one kernel at once.
using Kernel = std::function<void(const Run&)>;

struct Overload {
  std::vector<int> input_types;
  std::vector<int> output_types;
  // How many of the last inputs a node may leave out.
  size_t optional_inputs = 0;
};

constexpr bool kCpuOnly = true;

struct Op {
  const char* name;
  std::vector<Overload> overloads;
  Kernel (*create_kernel)(const Attributes&);
  void (*infer_shapes)(const ShapeInference&);
  bool cpu_only = false;
};

}  // namespace jitney
