// The part of onnxruntime's C API that onnx2so calls. It is declared here, so that building needs
// no onnxruntime. The API is a table of functions that only ever grows at its end, and each is
// known by its place in `OrtApi`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace onnx2so::driver::ort {

struct Allocator;
struct Env;
struct MemoryInfo;
struct RunOptions;
struct Session;
struct SessionOptions;
struct ShapeInfo;
struct Status;
struct Value;

/// A function that gives a status, which is null if it succeeds.
template <class... Parameters>
struct Function {
  int place;
};

constexpr int kLogOnlyFatal = 4, kDisableAll = 0, kEnableAll = 99;
constexpr int kTensor = 1, kSequence = 2, kMap = 3;
using Names = const char* const*;
using Values = const Value* const*;

constexpr Function<int, const char*, Env**> kCreateEnv{3};
constexpr Function<const Env*> kDisableTelemetryEvents{6};
constexpr Function<const Env*, const char*, const SessionOptions*, Session**> kCreateSession{7};
constexpr Function<Session*, const RunOptions*, Names, Values, size_t, Names, size_t, Value**> kRun{
    9};
constexpr Function<SessionOptions**> kCreateSessionOptions{10};
constexpr Function<SessionOptions*, int> kSetSessionGraphOptimizationLevel{23};
constexpr Function<SessionOptions*, int> kSetIntraOpNumThreads{24};
constexpr Function<Allocator*, const int64_t*, size_t, int, Value**> kCreateTensorAsOrtValue{48};
constexpr Function<const MemoryInfo*, void*, size_t, const int64_t*, size_t, int, Value**>
    kCreateTensorWithDataAsOrtValue{49};
constexpr Function<Value*, void**> kGetTensorMutableData{51};
constexpr Function<Value*, Names, size_t> kFillStringTensor{52};
constexpr Function<const Value*, size_t*> kGetStringTensorDataLength{53};
constexpr Function<const Value*, void*, size_t, size_t*, size_t> kGetStringTensorContent{54};
constexpr Function<const ShapeInfo*, int*> kGetTensorElementType{60};
constexpr Function<const ShapeInfo*, size_t*> kGetDimensionsCount{61};
constexpr Function<const ShapeInfo*, int64_t*, size_t> kGetDimensions{62};
constexpr Function<const Value*, ShapeInfo**> kGetTensorTypeAndShape{65};
constexpr Function<const Value*, int*> kGetValueType{67};
constexpr Function<int, int, MemoryInfo**> kCreateCpuMemoryInfo{69};
constexpr Function<Allocator**> kGetAllocatorWithDefaultOptions{78};
constexpr Function<const Value*, int, Allocator*, Value**> kGetValue{80};
constexpr Function<const Value*, size_t*> kGetValueCount{81};
constexpr Function<Values, size_t, int, Value**> kCreateValue{82};
constexpr Function<const Value*, int*> kHasValue{192};

/// The place of the function that releases an object.
constexpr int releaseOf(const Env* /*object*/) { return 92; }
constexpr int releaseOf(const Status* /*object*/) { return 93; }
constexpr int releaseOf(const MemoryInfo* /*object*/) { return 94; }
constexpr int releaseOf(const Session* /*object*/) { return 95; }
constexpr int releaseOf(const Value* /*object*/) { return 96; }
constexpr int releaseOf(const ShapeInfo* /*object*/) { return 99; }
constexpr int releaseOf(const SessionOptions* /*object*/) { return 100; }

struct ApiBase {
  void* const* (*getApi)(uint32_t version);
  const char* (*getVersionString)();
};

/// Makes all calls go to the onnxruntime that has loaded this code, and not to an installed one.
void adopt(const ApiBase& host);

/// All three load an installed onnxruntime on first use, and throw CompileError if there is none.
void* functionAt(int place);
std::string version();
/// Throws CompileError with onnxruntime's message, unless `status` is null.
void require(Status* status);

template <class... Parameters, class... Arguments>
void call(Function<Parameters...> function, Arguments... arguments) {
  require(reinterpret_cast<Status* (*)(Parameters...)>(functionAt(function.place))(arguments...));
}

/// Calls a function whose last parameter takes its result.
template <class Result, class... Parameters, class... Arguments>
Result get(Function<Parameters...> function, Arguments... arguments) {
  Result result{};
  call(function, arguments..., &result);
  return result;
}

template <class Object>
std::shared_ptr<Object> own(Object* object) {
  return {object, reinterpret_cast<void (*)(Object*)>(functionAt(releaseOf(object)))};
}

/// Calls a function whose result the caller must release.
template <class Object, class... Parameters, class... Arguments>
std::shared_ptr<Object> create(Function<Parameters...> function, Arguments... arguments) {
  return own(get<Object*>(function, arguments...));
}

std::vector<int64_t> dimsOf(const ShapeInfo* info);
/// `tensor` has `count` of them.
std::vector<std::string> stringsOf(const Value* tensor, size_t count);

}  // namespace onnx2so::driver::ort
