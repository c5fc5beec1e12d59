#include "glue/op.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>

#include "common/launcher.h"

namespace jitney {
namespace {

// Waking a thread costs about as much as reading this many values.
constexpr int64_t kValuesPerTask = 1 << 17;

bool succeeded(OrtStatus* status) {
  if (status == nullptr) return true;
  api->ReleaseStatus(status);
  return false;
}

// onnxruntime would record an axis with neither size nor name as having the size -1.
std::string unique_axis_name() {
  static std::atomic<uint64_t> count{0};
  return "jitney_unknown_" + std::to_string(count++);
}

}  // namespace

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api->GetErrorMessage(status);
  api->ReleaseStatus(status);
  throw std::runtime_error(message);
}

void check_launch(int cuda_error) {
  if (cuda_error == 0) return;
  std::string message = "CUDA failure " + std::to_string(cuda_error);
  if constexpr (kHasCuda) message += std::string(": ") + jitney_cuda_error_text(cuda_error);
  throw std::runtime_error(message);
}

std::string to_string(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "[" + sizes + "]";
}

void refuse_attribute(const char* name, const std::string& requirement) {
  throw std::invalid_argument(std::string("attribute \"") + name + "\" must be " + requirement);
}

int64_t Attributes::integer(const char* name, int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  int64_t value;
  if (!succeeded(api->KernelInfoGetAttribute_int64(info_, name, &value))) {
    require_absent(name, "an integer");
    if (!fallback) refuse_attribute(name, "given");
    return *fallback;
  }
  if (value < least || value > most) {
    const std::string range = std::to_string(least) + (most == least + 1 ? " or " : " to ") + std::to_string(most);
    refuse_attribute(name, range + ", got " + std::to_string(value));
  }
  return value;
}

bool Attributes::flag(const char* name) const { return integer(name, 0, 1, 0); }

float Attributes::real(const char* name, std::optional<float> fallback) const {
  float value;
  if (succeeded(api->KernelInfoGetAttribute_float(info_, name, &value))) return value;
  require_absent(name, "a float");
  if (!fallback) refuse_attribute(name, "given");
  return *fallback;
}

std::vector<float> Attributes::reals(const char* name, const std::vector<float>& fallback) const {
  const std::string expected = std::to_string(fallback.size()) + " floats";
  size_t size = 0;
  if (!succeeded(api->KernelInfoGetAttributeArray_float(info_, name, nullptr, &size))) {
    require_absent(name, expected.c_str());
    return fallback;
  }
  if (size != fallback.size()) refuse_attribute(name, expected);
  std::vector<float> values(size);
  check(api->KernelInfoGetAttributeArray_float(info_, name, values.data(), &size));
  return values;
}

int64_t Attributes::choice(const char* name, const std::vector<std::string>& choices) const {
  const std::string value = text(name, choices.front());
  const auto found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return found - choices.begin();
  std::string listed;
  for (const std::string& choice : choices) {
    listed += (listed.empty() ? "\"" : choice == choices.back() ? " or \"" : ", \"") + choice + '"';
  }
  refuse_attribute(name, listed + ", got \"" + value + '"');
}

std::string Attributes::text(const char* name, const std::string& fallback) const {
  size_t size = 0;
  if (!succeeded(api->KernelInfoGetAttribute_string(info_, name, nullptr, &size))) {
    require_absent(name, "a string");
    return fallback;
  }
  std::string value(size, '\0');
  check(api->KernelInfoGetAttribute_string(info_, name, value.data(), &size));
  value.pop_back();  // The size counts the terminator.
  return value;
}

// A missing attribute and one of another type fail with the same code, so try the other types.
void Attributes::require_absent(const char* name, const char* expected_type) const {
  int64_t integer;
  float real;
  size_t size = 0;
  if (succeeded(api->KernelInfoGetAttribute_int64(info_, name, &integer)) ||
      succeeded(api->KernelInfoGetAttribute_float(info_, name, &real)) ||
      succeeded(api->KernelInfoGetAttribute_string(info_, name, nullptr, &size)) ||
      succeeded(api->KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size)) ||
      succeeded(api->KernelInfoGetAttributeArray_float(info_, name, nullptr, &size))) {
    refuse_attribute(name, expected_type);
  }
}

Tensor Run::input(size_t index) const {
  const OrtValue* value;
  check(api->KernelContext_GetInput(context_, index, &value));
  Tensor tensor;
  const int64_t* sizes;
  size_t rank;
  check(api->GetTensorElementTypeAndShapeDataReference(value, &tensor.type, &sizes, &rank));
  tensor.shape.assign(sizes, sizes + rank);
  check(api->GetTensorData(value, &tensor.data));
  return tensor;
}

bool Run::has_input(size_t index) const {
  size_t count;
  check(api->KernelContext_GetInputCount(context_, &count));
  const OrtValue* value = nullptr;
  if (index < count) check(api->KernelContext_GetInput(context_, index, &value));
  return value != nullptr;
}

void* Run::output(size_t index, const Shape& shape) const {
  OrtValue* value;
  check(api->KernelContext_GetOutput(context_, index, shape.data(), shape.size(), &value));
  void* data;
  check(api->GetTensorMutableData(value, &data));
  return data;
}

void* Run::cuda_stream() const {
  void* stream;
  check(api->KernelContext_GetGPUComputeStream(context_, &stream));
  return stream;
}

void Run::parallel_for(int64_t count, int64_t values_per_item,
                       const std::function<void(int64_t, int64_t)>& task) const {
  const int64_t step = std::max<int64_t>(1, kValuesPerTask / std::max<int64_t>(1, values_per_item));
  if (count <= step) return task(0, count);

  // An exception that escaped on one of onnxruntime's threads would end the process.
  std::vector<std::exception_ptr> failures((count + step - 1) / step);
  auto run_range = [&](size_t index) {
    const int64_t begin = index * step;
    try {
      task(begin, std::min(count, begin + step));
    } catch (...) {
      failures[index] = std::current_exception();
    }
  };
  const auto call = [](void* function, size_t index) { (*static_cast<decltype(run_range)*>(function))(index); };
  check(api->KernelContext_ParallelFor(context_, call, failures.size(), 0, &run_range));
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

const OrtTensorTypeAndShapeInfo* ShapeInference::input(size_t index) const {
  OrtTensorTypeAndShapeInfo* info;  // Owned by the context.
  check(api->ShapeInferContext_GetInputTypeShape(context_, index, &info));
  return info;
}

std::vector<Axis> ShapeInference::input_axes(size_t index) const {
  const OrtTensorTypeAndShapeInfo* info = input(index);
  size_t rank;
  check(api->GetDimensionsCount(info, &rank));
  Shape sizes(rank);
  std::vector<const char*> names(rank, "");
  check(api->GetDimensions(info, sizes.data(), rank));
  check(api->GetSymbolicDimensions(info, names.data(), rank));
  std::vector<Axis> axes;
  for (size_t axis = 0; axis < rank; ++axis) axes.push_back({sizes[axis], names[axis]});
  return axes;
}

Axis ShapeInference::input_axis(size_t index, size_t axis) const {
  const std::vector<Axis> axes = input_axes(index);
  return axis < axes.size() ? axes[axis] : Axis{-1, ""};
}

int ShapeInference::input_type(size_t index) const {
  int type;
  check(api->GetTensorElementType(input(index), &type));
  return type;
}

int64_t ShapeInference::integer(const char* name, int64_t fallback) const {
  const OrtOpAttr* attribute;
  int64_t value;
  size_t size;
  const bool found = succeeded(api->ShapeInferContext_GetAttribute(context_, name, &attribute)) &&
                     succeeded(api->ReadOpAttr(attribute, ort::ORT_OP_ATTR_INT, &value, sizeof value, &size));
  return found ? value : fallback;
}

std::string ShapeInference::text(const char* name) const {
  const OrtOpAttr* attribute;
  char value[64];
  size_t size;
  const bool found = succeeded(api->ShapeInferContext_GetAttribute(context_, name, &attribute)) &&
                     succeeded(api->ReadOpAttr(attribute, ort::ORT_OP_ATTR_STRING, value, sizeof value, &size));
  return found ? std::string(value, size) : "";
}

void ShapeInference::set_output(size_t index, int type, const std::vector<Axis>& axes) const {
  Shape sizes;
  std::vector<std::string> names;
  for (const Axis& axis : axes) {
    sizes.push_back(axis.size);
    names.push_back(axis.size < 0 && axis.name.empty() ? unique_axis_name() : axis.name);
  }
  std::vector<const char*> name_pointers;
  for (const std::string& name : names) name_pointers.push_back(name.c_str());

  OrtTensorTypeAndShapeInfo* info;
  check(api->CreateTensorTypeAndShapeInfo(&info));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owner(info, api->ReleaseTensorTypeAndShapeInfo);
  check(api->SetTensorElementType(info, type));
  check(api->SetDimensions(info, sizes.data(), sizes.size()));
  check(api->SetSymbolicDimensions(info, name_pointers.data(), name_pointers.size()));
  check(api->ShapeInferContext_SetOutputTypeShape(context_, index, info));
}

}  // namespace jitney
