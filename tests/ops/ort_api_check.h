// Compares a declaration in glue/ort_api.h with onnxruntime's own.
#include <cstddef>
#include <type_traits>

#include "onnxruntime_c_api.h"
#include "ort_api.h"

// Rewrites one of onnxruntime's types as we declare it: enums as int, tables under our names, no noexcept.
template <typename T>
struct Ours {
  using type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <typename T>
using ours = typename Ours<T>::type;

template <typename T>
struct Ours<T*> {
  using type = ours<T>*;
};
template <typename Result, typename... Parameters, bool kNoexcept>
struct Ours<Result(Parameters...) noexcept(kNoexcept)> {
  using type = ours<Result>(ours<Parameters>...);
};
template <>
struct Ours<const OrtApi> {
  using type = const ort::Api;
};
template <>
struct Ours<const OrtCustomOp> {
  using type = const ort::CustomOp;
};

#define CHECK_SLOT(table, slot)                                                                   \
  static_assert(offsetof(ort::table, slot) == offsetof(Ort##table, slot), "offset of " #slot); \
  static_assert(std::is_same_v<decltype(ort::table::slot), ours<decltype(Ort##table::slot)>>, "signature of " #slot);

#define CHECK_CONSTANT(name) static_assert(ort::name == static_cast<int>(name), "value of " #name);

static_assert(ort::kApiVersion <= ORT_API_VERSION);
// onnxruntime reads every slot that kApiVersion has, and ReleaseAliasMap is the last of those.
static_assert(sizeof(ort::CustomOp) == offsetof(OrtCustomOp, ReleaseAliasMap) + sizeof(void*));
