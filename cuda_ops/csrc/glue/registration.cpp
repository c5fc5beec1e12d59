// Presents each Op to onnxruntime as its table of C callbacks.
#include "glue/registration.h"

#include <deque>
#include <mutex>

namespace jitney {
namespace {

struct Registration : ort::CustomOp {
  Op op;
  Overload overload;
  bool on_cuda;
};

struct Node {
  const Registration& registration;
  Kernel kernel;
};

const Registration& self(const ort::CustomOp* table) { return *static_cast<const Registration*>(table); }

// No exception may cross the C API.
template <typename Body>
OrtStatus* guarded(const char* name, Body body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    const bool bad_input = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
    const std::string message = std::string(name) + ": " + error.what();
    return api->CreateStatus(bad_input ? ort::ORT_INVALID_ARGUMENT : ort::ORT_FAIL, message.c_str());
  }
}

ort::CustomOp callbacks() {
  using Table = const ort::CustomOp*;
  ort::CustomOp table{};
  table.version = ort::kApiVersion;
  table.GetName = [](Table t) { return self(t).op.name; };
  table.GetExecutionProviderType = [](Table t) -> const char* {
    return self(t).on_cuda ? "CUDAExecutionProvider" : "CPUExecutionProvider";
  };
  table.GetInputTypeCount = [](Table t) { return self(t).overload.input_types.size(); };
  table.GetInputType = [](Table t, size_t index) { return self(t).overload.input_types[index]; };
  table.GetOutputTypeCount = [](Table t) { return self(t).overload.output_types.size(); };
  table.GetOutputType = [](Table t, size_t index) { return self(t).overload.output_types[index]; };
  table.GetInputCharacteristic = [](Table t, size_t index) {
    const size_t required = self(t).overload.input_types.size() - self(t).overload.optional_inputs;
    return index < required ? ort::INPUT_OUTPUT_REQUIRED : ort::INPUT_OUTPUT_OPTIONAL;
  };
  table.GetOutputCharacteristic = [](Table, size_t) { return ort::INPUT_OUTPUT_REQUIRED; };
  table.GetInputMemoryType = [](Table, size_t) { return ort::OrtMemTypeDefault; };
  table.InferOutputShapeFn = [](Table t, OrtShapeInferContext* context) {
    return guarded(self(t).op.name, [&] { self(t).op.infer_shapes(ShapeInference(context)); });
  };
  table.CreateKernelV2 = [](Table t, const ort::Api*, const OrtKernelInfo* info, void** node) {
    return guarded(self(t).op.name, [&] { *node = new Node{self(t), self(t).op.create_kernel(Attributes(info))}; });
  };
  table.KernelComputeV2 = [](void* pointer, OrtKernelContext* context) {
    const Node& node = *static_cast<const Node*>(pointer);
    return guarded(node.registration.op.name, [&] { node.kernel(Run(context, node.registration.on_cuda)); });
  };
  table.KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  return table;
}

OrtCustomOpDomain* create_domain(const char* name, const std::vector<Op>& ops) {
  // Never freed: onnxruntime points into these, and a session may outlive our static destructors.
  static auto& registrations = *new std::deque<Registration>;
  for (const Op& op : ops) {
    for (const Overload& overload : op.overloads) {
      registrations.push_back({callbacks(), op, overload, false});
      if (kHasCuda && !op.cpu_only) registrations.push_back({callbacks(), op, overload, true});
    }
  }
  OrtCustomOpDomain* domain;
  check(api->CreateCustomOpDomain(name, &domain));
  for (const Registration& registration : registrations) check(api->CustomOpDomain_Add(domain, &registration));
  return domain;
}

}  // namespace

OrtStatus* register_ops(OrtSessionOptions* options, const ort::ApiBase* base, const char* domain_name,
                        const std::vector<Op>& ops) {
  static std::once_flag found_api;
  std::call_once(found_api, [&] { api = base->GetApi(ort::kApiVersion); });
  if (api == nullptr) return base->GetApi(1)->CreateStatus(ort::ORT_FAIL, "jitney's ops need a newer onnxruntime");
  return guarded(domain_name, [&] {
    static OrtCustomOpDomain* const domain = create_domain(domain_name, ops);
    check(api->AddCustomOpDomain(options, domain));
  });
}

}  // namespace jitney
