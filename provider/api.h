// What a plugin needs of onnxruntime's C API, beyond "driver/onnxruntime/api.h" and in its manner.
#pragma once

#include <array>
#include <vector>

#include "driver/onnxruntime/api.h"

namespace onnx2so::driver::ort {

/// That of onnxruntime 1.24, which has all that is declared here.
constexpr uint32_t kPluginVersion = 24;

struct Attribute;
struct Device;
struct EpDevice;
struct Graph;
struct KernelContext;
struct KeyValuePairs;
struct Logger;
struct Node;
struct NodeContext;
struct SupportInfo;
struct TypeInfo;
struct ValueInfo;

constexpr int kLogInfo = 1, kLogWarning = 2;
constexpr int kFail = 1, kInvalidArgument = 2;
constexpr int kCpuDevice = 0;
enum class AttributeType : int32_t {
  Undefined,
  Int,
  Ints,
  Float,
  Floats,
  String,
  Strings,
  Graph,
  Tensor
};

/// The structs that a plugin fills in. onnxruntime takes null for a function that is optional.
struct NodeComputeInfo {
  uint32_t version = kPluginVersion;
  Status* (*createState)(NodeComputeInfo*, NodeContext*, void**) = nullptr;
  Status* (*compute)(NodeComputeInfo*, void*, KernelContext*) = nullptr;
  void (*releaseState)(NodeComputeInfo*, void*) = nullptr;
};

struct Ep {
  uint32_t version = kPluginVersion;
  const char* (*getName)(const Ep*) = nullptr;
  Status* (*getCapability)(Ep*, const Graph*, SupportInfo*) = nullptr;
  Status* (*compile)(Ep*, const Graph**, const Node**, size_t, NodeComputeInfo**, Node**) = nullptr;
  void (*releaseNodeComputeInfos)(Ep*, NodeComputeInfo**, size_t) = nullptr;
  std::array<void*, 10> optional{};
};

struct EpFactory {
  uint32_t version = kPluginVersion;
  const char* (*getName)(const EpFactory*) = nullptr;
  const char* (*getVendor)(const EpFactory*) = nullptr;
  Status* (*getSupportedDevices)(EpFactory*, const Device* const*, size_t, EpDevice**, size_t,
                                 size_t*) = nullptr;
  Status* (*createEp)(EpFactory*, const Device* const*, const KeyValuePairs* const*, size_t,
                      const SessionOptions*, const Logger*, Ep**) = nullptr;
  void (*releaseEp)(EpFactory*, Ep*) = nullptr;
  uint32_t (*getVendorId)(const EpFactory*) = nullptr;
  const char* (*getVersion)(const EpFactory*) = nullptr;
  void* validateCompatibility = nullptr;
  Status* (*createAllocator)(EpFactory*, const MemoryInfo*, const KeyValuePairs*,
                             Allocator**) = nullptr;
  void (*releaseAllocator)(EpFactory*, Allocator*) = nullptr;
  Status* (*createDataTransfer)(EpFactory*, void**) = nullptr;
  bool (*isStreamAware)(const EpFactory*) = nullptr;
  std::array<void*, 5> optional{};
};

struct FusionOptions {
  uint32_t version = kPluginVersion;
  bool dropsConstantInitializers = true;
};

/// A function that gives no status.
template <class Result, class... Parameters>
struct Plain {
  int place;

  Result operator()(Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>(functionAt(place))(arguments...);
  }
};

/// A pair of functions: one counts the items of a list, and the next copies them.
template <class Owner, class Item>
struct List {
  int place;

  std::vector<const Item*> operator()(const Owner* owner) const {
    std::vector<const Item*> items(get<size_t>(Function<const Owner*, size_t*>{place}, owner));
    if (!items.empty())
      call(Function<const Owner*, const Item**, size_t>{place + 1}, owner, items.data(),
           items.size());
    return items;
  }
};

/// A function that gives one thing about an object.
template <class Owner, class Result>
struct Property {
  int place;

  Result operator()(const Owner* owner) const {
    return get<Result>(Function<const Owner*, Result*>{place}, owner);
  }
};

/// A function of one of the tables that `OrtApi` leads to.
template <class... Parameters>
struct Nested {
  int table, place;

  void operator()(Parameters... arguments) const {
    void* function = Plain<void* const*>{table}()[place];
    require(reinterpret_cast<Status* (*)(Parameters...)>(function)(arguments...));
  }
};

constexpr Plain<Status*, int, const char*> kCreateStatus{0};
constexpr Property<TypeInfo, const ShapeInfo*> kCastTypeInfoToTensorInfo{55};
constexpr Function<const ShapeInfo*, const char**, size_t> kGetSymbolicDimensions{63};
constexpr Function<const KernelContext*, size_t, const Value**> kKernelInput{90};
constexpr Function<KernelContext*, size_t, const int64_t*, size_t, Value**> kKernelOutput{91};
constexpr Function<const char*, const void*, int, AttributeType, Attribute**> kCreateAttribute{211};
constexpr Function<const Logger*, int, const char*, const char*, int, const char*> kLog{247};
constexpr Plain<Status*, const Attribute*, AttributeType, void*, size_t, size_t*> kReadAttribute{
    272};
constexpr Function<const KernelContext*, void (*)(void*, size_t), size_t, size_t, void*>
    kKernelParallelFor{274};
constexpr Property<ValueInfo, const char*> kValueName{289};
constexpr Plain<Status*, const ValueInfo*, const TypeInfo**> kValueType{290};
constexpr Plain<void, const KeyValuePairs*, Names*, Names*, size_t*> kGetKeyValuePairs{298};
constexpr Plain<int, const Device*> kDeviceType{307};
constexpr Property<Value, size_t> kTensorBytes{318};
constexpr Property<ValueInfo, const Value*> kInitializerValue{326};
constexpr Property<ValueInfo, bool> kIsConstantInitializer{331};
constexpr Property<Graph, const char*> kModelPath{334};
constexpr Property<Graph, int64_t> kIrVersion{335};
constexpr Property<Graph, size_t> kOpsetCount{336};
constexpr Function<const Graph*, const char**, int64_t*, size_t> kGetOpsets{337};
constexpr List<Graph, ValueInfo> kGraphInputs{338}, kGraphOutputs{340}, kGraphInitializers{342};
constexpr List<Graph, Node> kGraphNodes{344};
constexpr Property<Graph, const Node*> kParentNode{346};
constexpr Property<Node, const char*> kNodeName{349}, kOperatorType{350}, kDomain{351};
constexpr List<Node, ValueInfo> kNodeInputs{353}, kNodeOutputs{355}, kImplicitInputs{357};
constexpr List<Node, Attribute> kNodeAttributes{359};
constexpr Function<const Attribute*, Value**> kAttributeTensor{362};
constexpr Property<Attribute, AttributeType> kAttributeType{363};
constexpr Property<Attribute, const char*> kAttributeName{364};
constexpr Property<Node, size_t> kSubgraphCount{365};
constexpr Function<const Node*, const Graph**, size_t, const char**> kGetSubgraphs{366};
constexpr Property<Node, const char*> kNodeProvider{368};
constexpr Property<Value, const void*> kTensorData{378};
constexpr Function<const SessionOptions*, KeyValuePairs**> kGetConfigEntries{379};
constexpr Plain<bool, const ShapeInfo*> kHasShape{390};

constexpr int kModelEditorApi = 291, kEpApi = 317;
constexpr Nested<const char*, const char*, const char*, Names, size_t, Names, size_t, Attribute**,
                 size_t, Node**>
    kCreateNode{kModelEditorApi, 6};
constexpr Nested<EpFactory*, const Device*, const KeyValuePairs*, const KeyValuePairs*, EpDevice**>
    kCreateEpDevice{kEpApi, 0};
constexpr Nested<SupportInfo*, const Node* const*, size_t, const FusionOptions*> kAddNodesToFuse{
    kEpApi, 2};

constexpr int releaseOf(const KeyValuePairs* /*object*/) { return 300; }

}  // namespace onnx2so::driver::ort

namespace onnx2so::provider {
namespace ort = driver::ort;
}
