// A stand-in for libcuda.so.1, with two GPUs. It is as strict as the documentation allows a driver
// to be: nothing that is queued runs until its stream is waited for, and a call that breaks a rule
// or a limit fails, says why on standard error, and is counted.
//
// Kernels run on the host, and not quite as on a GPU: tensor cores round where real ones truncate,
// the approximate reciprocal and exponential are exact, and a wgmma completes at once.

#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <set>
#include <span>
#include <sstream>
#include <utility>

#include "tests/cuda/emulator/controls.h"
#include "tests/cuda/emulator/grid.h"
#include "tests/cuda/emulator/guests.h"
#include "tests/cuda/emulator/warp.h"

namespace emulator {

using namespace onnx2so::runtime::cuda;

Controls emulatorControls;

namespace {

constexpr int kInvalidImage = 200, kInvalidContext = 201, kNoBinaryForGpu = 209, kNotFound = 500,
              kNotSupported = 801;
constexpr int kMostThreads = 1024, kMostArgumentBytes = 4096;
constexpr int kDefaultSharedBytes = 48 * 1024;
constexpr size_t kAllocationAlignment = 256;

using Work = std::vector<std::function<void()>>;

struct Queue {
  Work work;
  /// The first kernel that may be running when one is launched early. 0 after any other command.
  KernelNumber firstRunning = 0;
};

struct Function {
  const Kernel* kernel;
  std::string name;
  int64_t device;
  /// Of its code, not of the GPU.
  int capability;
  int sharedBytes = kDefaultSharedBytes;
};

struct Module {
  void* library;
  int capability;
  std::map<std::string, Function> functions{};
};

struct Node {
  Launch launch;
  const Function* function;
  /// The numbers of the nodes that must have ended.
  std::set<size_t> awaited{};
  /// Whether it has a programmatic edge from the node before it.
  bool isEarly = false;
};

/// A node's handle is one more than its number.
using Graph = std::vector<Node>;

struct Executable {
  Graph nodes;
  const Graph* source;
};

Controls& controls = emulatorControls;
std::mutex mutex;
Allocations allocations;
std::map<uint64_t, int64_t> owners;
Accesses accesses;
KernelNumber kernels = 0;
std::set<const Graph*> graphs;
/// The one that started the driver, or 0.
std::atomic<pid_t> process;
Queue defaultQueue;
/// A context is one more than its device's number.
thread_local std::vector<intptr_t> contexts;
/// A node's handle does not tell its graph, so it is taken to be the one that was last added to.
thread_local Graph* latestGraph = nullptr;

void require(bool holds, const char* rule, int result = kInvalidValue) {
  if (!holds) throw Fault(result, rule);
}

Result anywhere(const std::function<Result()>& body) {
  const std::scoped_lock lock(mutex);
  try {
    require(process == 0 || process == getpid(), "a call in the child of a fork", kNotInitialized);
    return body();
  } catch (const Fault& fault) {
    ++controls.faults;
    std::fprintf(stderr, "emulated GPU: %s\n", fault.what());
    return fault.result;
  }
}

Result inContext(const std::function<void()>& body) {
  return anywhere([&] {
    require(!contexts.empty(), "a call without a current context", kInvalidContext);
    body();
    return kSuccess;
  });
}

template <class Object>
Handle adopt(Object object) {
  ++controls.liveObjects;
  return new Object(std::move(object));
}

template <class Object>
Result dispose(Handle handle) {
  return inContext([&] {
    --controls.liveObjects;
    delete static_cast<Object*>(handle);
  });
}

/// 0 and 1 both mean the default stream.
Queue& queueOf(Handle stream) {
  return reinterpret_cast<uintptr_t>(stream) > 1 ? *static_cast<Queue*>(stream) : defaultQueue;
}

bool isOnDevice(Address address) { return address >= kDeviceTag; }

char* reach(Address address, size_t bytes) {
  return isOnDevice(address) ? hostAddressOf(allocations, address, bytes)
                             : reinterpret_cast<char*>(address);
}

/// Whether it lies in the mapping of a library, or of the file of its weights.
bool isInLibrary(Address address) {
  if (isOnDevice(address)) return false;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    size_t dash = 0;
    if (address >= std::stoull(line, &dash, 16) &&
        address < std::stoull(line.substr(dash + 1), nullptr, 16))
      return line.find(".so") != line.npos || line.find(".weights") != line.npos;
  }
  return false;
}

/// A library also uploads small constants, such as whether an optional is present, but into a
/// workspace that holds more.
bool uploadsWeights(Address to, Address from, size_t bytes) {
  const auto allocation = allocations.find(to);
  return allocation != allocations.end() && allocation->second == bytes && isInLibrary(from);
}

void queueCopy(Queue& queue, Address to, Address from, size_t bytes) {
  require(to + bytes <= from || from + bytes <= to, "the ends of a copy overlap");
  queue.work.emplace_back([=, &queue] {
    std::memcpy(reach(to, bytes), reach(from, bytes), bytes);
    queue.firstRunning = 0;
    if (uploadsWeights(to, from, bytes)) accesses.allocationAt(to).isConstant = true;
    if (isOnDevice(to) == isOnDevice(from)) return;
    (isOnDevice(to) ? controls.bytesUploaded : controls.bytesDownloaded) += int64_t(bytes);
  });
}

Node nodeOf(Handle handle, const LaunchShape& shape, void** parameters, void** extra) {
  const Function& function = *static_cast<Function*>(handle);
  const auto& [blocks, threads, sharedBytes] = shape;
  require(blocks[1] * blocks[2] * threads[1] * threads[2] == 1 && threads[0] % kWarp == 0 &&
              extra == nullptr,
          "a launch that is not emulated");
  require(function.device == contexts.back() - 1, "a function of another context");
  require(blocks[0] >= 1 && blocks[0] <= INT32_MAX, "a grid whose size is out of range");
  require(
      threads[0] >= 1 && int(threads[0]) <= std::min(kMostThreads, function.kernel->mostThreads),
      "a block whose size is out of range");
  require(int(sharedBytes) <= function.sharedBytes, "more shared memory than was asked for");
  const char* arguments = static_cast<char*>(parameters[0]);
  return {{function.kernel,
           blocks[0],
           int(threads[0]),
           int(sharedBytes),
           {arguments, arguments + function.kernel->argumentBytes}},
          &function};
}

Node nodeOf(const KernelNode& node) {
  return nodeOf(node.function, node.shape, node.parameters, node.extra);
}

size_t numberOf(Handle node, const Graph& graph) {
  const size_t number = reinterpret_cast<size_t>(node) - 1;
  require(number < graph.size(), "a node that the graph lacks");
  return number;
}

void startEarly(Node& node) {
  require(node.function->capability >= 90, "an early launch of code that has no griddepcontrol");
  require(!node.launch.isCooperative, "a cooperative launch that is early is not emulated");
  node.isEarly = true;
}

void makeCooperative(Launch& launch) {
  require(launch.blocks <= controls.multiprocessors, "a cooperative launch that is too large");
  launch.isCooperative = true;
}

/// The `parallel` kernels before it may run beside it, whatever its code does.
void queueKernel(Queue& queue, const Node& node, size_t parallel) {
  queue.work.emplace_back([=, &queue, name = node.function->name] {
    const KernelNumber number = ++kernels;
    const bool follows = node.isEarly && queue.firstRunning != 0;
    const KernelNumber firstRunning = follows ? queue.firstRunning : number - parallel;
    Overlap overlap(accesses, number, firstRunning, node.isEarly,
                    node.launch.blocks * node.launch.threads);
    try {
      runGrid(node.launch, allocations, overlap, controls.isReversed != 0);
      queue.firstRunning = overlap.finish();
    } catch (const Fault& fault) {
      throw Fault(fault.result, name + ": " + fault.what());
    }
    ++controls.kernelsRun;
    controls.kernelsRunEarly += follows ? 1 : 0;
    controls.kernelsRunInParallel += queue.firstRunning != number ? 1 : 0;
  });
}

/// A library is kept for the rest of the process, since tests load the same text again and again.
void* compileForHost(const std::string& source) {
  static std::map<std::string, void*> libraries;
  if (const auto known = libraries.find(source); known != libraries.end()) return known->second;
  Dl_info self{};
  dladdr(&controls, &self);
  const std::filesystem::path output =
      std::filesystem::temp_directory_path() /
      ("kernels-" + std::to_string(getpid()) + "-" + std::to_string(libraries.size()) + ".so");
  std::ostringstream command;
  command << HOST_COMPILER " -x c++ - -std=c++17 -O1 -march=native -ffp-contract=off -w -fPIC"
          << " -fno-strict-aliasing -shared -fuse-ld=lld -nostdlib++ -lm -o " << output << " -I"
          << std::filesystem::path(self.dli_fname).parent_path();
  FILE* compiler = popen(command.str().c_str(), "w");  // NOLINT(bugprone-command-processor)
  require(compiler != nullptr, "the host's compiler could not be started", kInvalidImage);
  std::fputs(source.c_str(), compiler);
  require(pclose(compiler) == 0, "the kernels do not compile for the host", kInvalidImage);
  void* library = dlopen(output.c_str(), RTLD_NOW | RTLD_LOCAL);
  std::filesystem::remove(output);
  require(library != nullptr, "the kernels could not be loaded", kInvalidImage);
  return libraries[source] = library;
}

}  // namespace

int64_t currentDevice() {
  require(!contexts.empty(), "a call without a current context", kInvalidContext);
  return contexts.back() - 1;
}

void queueGuestWork(void* stream, std::function<void()> work) {
  inContext([&] {
    Queue& queue = queueOf(stream);
    queue.work.emplace_back([&queue, work = std::move(work)] {
      work();
      queue.firstRunning = 0;
    });
  });
}

char* reachDevice(const void* start, size_t bytes) {
  require(isOnDevice(addressOf(start)), "a kernel is given the host's memory", kIllegalAddress);
  return reach(addressOf(start), bytes);
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// So that each definition must be what the runtime calls.
#define DECLARE(name, ...) Result name(__VA_ARGS__);
ONNX2SO_CUDA_FUNCTIONS(DECLARE)
ONNX2SO_CUDA_EDGE_FUNCTIONS(DECLARE)

Result cuInit(unsigned /*flags*/) {
  if (process == 0) process = getpid();
  if (process != getpid()) return kNotInitialized;
  return controls.devices > 0 ? kSuccess : kNoDevice;
}

Result cuDriverGetVersion(int* version) {
  *version = int(controls.driverVersion);
  return kSuccess;
}

Result cuGetErrorString(Result /*result*/, const char** text) {
  *text = "see what the emulator printed";
  return kSuccess;
}

Result cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < controls.devices ? kSuccess : kInvalidDevice;
}

Result cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  if (attribute == kMultiprocessors || attribute == kHasCooperativeLaunch) {
    *value = attribute == kMultiprocessors ? int(controls.multiprocessors) : 1;
    return kSuccess;
  }
  *value = int(attribute == kCapabilityMajor ? controls.capability / 10 : controls.capability % 10);
  return attribute == kCapabilityMajor || attribute == kCapabilityMinor ? kSuccess : kInvalidValue;
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  const std::scoped_lock lock(mutex);
  ++controls.liveObjects;
  *context = reinterpret_cast<Handle>(intptr_t{device} + 1);
  return kSuccess;
}

Result cuDevicePrimaryCtxRelease_v2(int /*device*/) {
  const std::scoped_lock lock(mutex);
  --controls.liveObjects;
  return kSuccess;
}

Result cuCtxPushCurrent_v2(Handle context) {
  contexts.push_back(reinterpret_cast<intptr_t>(context));
  return kSuccess;
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return inContext([&] {
    *context = reinterpret_cast<Handle>(contexts.back());
    contexts.pop_back();
  });
}

Result cuStreamCreate(Handle* stream, unsigned /*flags*/) {
  return inContext([&] { *stream = adopt(Queue()); });
}

Result cuStreamDestroy_v2(Handle stream) { return dispose<Queue>(stream); }

Result cuStreamSynchronize(Handle stream) {
  return inContext([&] {
    ++controls.waits;
    for (const auto& command : std::exchange(queueOf(stream).work, {})) command();
    queueOf(stream).firstRunning = 0;
  });
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  if (std::cmp_greater(bytes, controls.freeBytes)) return kOutOfMemory;
  return inContext([&] {
    require(bytes > 0, "an allocation of no bytes");
    void* memory = std::aligned_alloc(kAllocationAlignment,
                                      onnx2so::runtime::alignUp(bytes, kAllocationAlignment));
    *address = addressOf(std::memset(memory, kPoison, bytes)) + kDeviceTag;
    allocations[*address] = bytes;
    accesses.add(*address, bytes);
    owners[*address] = contexts.back() - 1;
    ++controls.liveObjects;
  });
}

Result cuMemFree_v2(Address address) {
  return inContext([&] {
    require(allocations.erase(address) == 1, "freeing what is not allocated");
    owners.erase(address);
    accesses.remove(address);
    std::free(reinterpret_cast<void*>(address - kDeviceTag));
    --controls.liveObjects;
  });
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return inContext([&] {
    *memory = std::memset(std::malloc(bytes), kPoison, bytes);
    ++controls.liveObjects;
  });
}

Result cuMemFreeHost(void* memory) {
  return inContext([&] {
    std::free(memory);
    --controls.liveObjects;
  });
}

Result cuPointerGetAttribute(void* value, int attribute, Address address) {
  if (!isOnDevice(address) || attribute != kOrdinalOfPointer) return kInvalidValue;
  return anywhere([&] {
    reach(address, 1);
    ++controls.pointersChecked;
    *static_cast<int*>(value) = int(std::prev(owners.upper_bound(address))->second);
    return kSuccess;
  });
}

Result cuMemcpyAsync(Address to, Address from, size_t bytes, Handle stream) {
  return inContext([&] { queueCopy(queueOf(stream), to, from, bytes); });
}

Result cuMemcpy2DAsync_v2(const Copy2D* copy, Handle stream) {
  return inContext([&] {
    const auto& [from, to, width, height] = *copy;
    for (const Copy2D::End& end : {from, to}) {
      require(end.memory == kUnifiedMemory && end.x == 0 && end.y == 0,
              "an end that is not emulated");
      require(end.pitch >= width && end.pitch <= INT32_MAX, "a pitch that is out of range");
    }
    for (size_t row = 0; row < height; ++row) {
      queueCopy(queueOf(stream), to.address + row * to.pitch, from.address + row * from.pitch,
                width);
    }
  });
}

Result cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Handle stream) {
  return inContext([&] {
    require(isOnDevice(to), "setting the host's memory");
    Queue& queue = queueOf(stream);
    queue.work.emplace_back([=, &queue] {
      std::memset(reach(to, bytes), value, bytes);
      queue.firstRunning = 0;
    });
  });
}

Result cuModuleLoadData(Handle* module, const void* image) {
  if (controls.refusesCubins != 0 &&
      std::string_view(static_cast<const char*>(image)).starts_with("// cubin"))
    return kNoBinaryForGpu;
  return inContext([&] {
    const std::string text = static_cast<const char*>(image);
    std::string comment, kind;
    int capability = 0;
    std::istringstream(text) >> comment >> kind >> capability;
    require(kind == "ptx" || kind == "cubin", "code that the real NVRTC made", kInvalidImage);
    require(capability <= controls.capability &&
                (kind == "ptx" || capability / 10 == controls.capability / 10),
            "code for another GPU", kNoBinaryForGpu);
    controls.ptxModulesLoaded += kind == "ptx" ? 1 : 0;
    *module = adopt(Module{compileForHost(text.substr(text.find('\n'))), capability});
  });
}

Result cuModuleUnload(Handle module) { return dispose<Module>(module); }

Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return inContext([&] {
    auto& [library, capability, functions] = *static_cast<Module*>(module);
    const auto* kernel = static_cast<const Kernel*>(dlsym(library, name));
    require(kernel != nullptr, "a function that the module lacks", kNotFound);
    require(kernel->argumentBytes <= kMostArgumentBytes, "too many arguments");
    *function = &(functions[name] = {kernel, name, contexts.back() - 1, capability});
  });
}

Result cuFuncSetAttribute(Handle function, int attribute, int value) {
  return inContext([&] {
    if (attribute == kPreferredCarveOut)
      return require(value >= -1 && value <= 100, "no percentage");
    require(attribute == kMostDynamicSharedBytes, "an attribute that is not emulated");
    const int most =
        (controls.capability / 10 == 9 || controls.capability / 10 == 10 ? 227 : 99) * 1024;
    require(value >= 0 && value <= most, "more shared memory than the GPU has");
    static_cast<Function*>(function)->sharedBytes = value;
  });
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle /*function*/,
                                                   int /*threads*/, size_t /*sharedBytes*/) {
  return inContext([&] { *blocks = 1; });
}

Result cuOccupancyMaxActiveClusters(int* clusters, Handle function, const LaunchConfig* config) {
  return inContext([&] {
    const int size = static_cast<Function*>(function)->kernel->clusterBlocks;
    require(config->attributeCount == 1 && config->attributes->name == kClusterShape &&
                config->attributes->value[0] == size,
            "a cluster that is not the kernel's");
    *clusters = int(controls.multiprocessors / size);
  });
}

Result cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** parameters,
                        void** extra) {
  return inContext([&] {
    Node node = nodeOf(function, config->shape, parameters, extra);
    for (const auto& [name, value] : std::span(config->attributes, config->attributeCount)) {
      require(name == kProgrammaticSerialization || name == kCooperative,
              "an attribute that is not emulated");
      if (value[0] != 0) name == kCooperative ? makeCooperative(node.launch) : startEarly(node);
    }
    queueKernel(queueOf(config->stream), node, 0);
  });
}

/// Tests launch their own kernels by this.
Result cuLaunchKernel(Handle function, unsigned blocks, unsigned blocksY, unsigned blocksZ,
                      unsigned threads, unsigned threadsY, unsigned threadsZ, unsigned sharedBytes,
                      Handle stream, void** parameters, void** extra) {
  const LaunchConfig config{
      {{blocks, blocksY, blocksZ}, {threads, threadsY, threadsZ}, sharedBytes}, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

Result cuGraphCreate(Handle* graph, unsigned /*flags*/) {
  return inContext([&] { graphs.insert(static_cast<Graph*>(*graph = adopt(Graph()))); });
}

Result cuGraphAddKernelNode_v2(Handle* added, Handle handle, const Handle* awaited, size_t count,
                               const KernelNode* parameters) {
  return inContext([&] {
    Graph& graph = *static_cast<Graph*>(handle);
    Node node = nodeOf(*parameters);
    for (const Handle earlier : std::span(awaited, count))
      require(node.awaited.insert(numberOf(earlier, graph)).second, "an edge that is given twice");
    graph.push_back(std::move(node));
    *added = reinterpret_cast<Handle>(graph.size());
    latestGraph = &graph;
  });
}

Result cuGraphKernelNodeSetAttribute(Handle node, int attribute, const int* value) {
  return inContext([&] {
    require(attribute == kCooperative && *value != 0 && graphs.contains(latestGraph),
            "an attribute that is not emulated");
    makeCooperative((*latestGraph)[numberOf(node, *latestGraph)].launch);
  });
}

Result cuGraphAddDependencies_v2(Handle handle, const Handle* from, const Handle* to,
                                 const Edge* edges, size_t count) {
  return inContext([&] {
    require(controls.driverVersion >= kVersionWithEdgeData, "a function that the driver lacks");
    Graph& graph = *static_cast<Graph*>(handle);
    for (size_t k = 0; k < count; ++k) {
      Node& node = graph[numberOf(to[k], graph)];
      require(edges[k].type == kProgrammaticEdge && edges[k].fromPort == kProgrammaticPort &&
                  edges[k].toPort == 0 && node.awaited.empty() && !node.isEarly &&
                  numberOf(from[k], graph) + 1 == numberOf(to[k], graph),
              "an edge that is not emulated");
      startEarly(node);
    }
  });
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long /*flags*/) {
  if (controls.refusesGraphs != 0) return kNotSupported;
  return inContext([&] {
    ++controls.graphsMade;
    *executable = adopt(Executable{*static_cast<Graph*>(graph), static_cast<Graph*>(graph)});
  });
}

Result cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle handle,
                                         const KernelNode* parameters) {
  if (controls.refusesGraphs != 0) return kNotSupported;
  return inContext([&] {
    auto& [nodes, source] = *static_cast<Executable*>(executable);
    require(graphs.contains(source), "a node of a graph that has been destroyed");
    Node& node = nodes[numberOf(handle, nodes)];
    require(node.function == parameters->function, "an update that is not emulated");
    const bool isCooperative = node.launch.isCooperative;
    node.launch = nodeOf(*parameters).launch;
    if (isCooperative) makeCooperative(node.launch);
    ++controls.nodesUpdated;
  });
}

Result cuGraphDestroy(Handle graph) {
  inContext([&] { graphs.erase(static_cast<Graph*>(graph)); });
  return dispose<Graph>(graph);
}

Result cuGraphExecDestroy(Handle executable) { return dispose<Executable>(executable); }

Result cuGraphLaunch(Handle executable, Handle stream) {
  return inContext([&] {
    ++controls.graphsRun;
    // By node, how many of the first nodes are sure to have ended when it starts.
    std::vector<size_t> ended;
    const Graph& nodes = static_cast<Executable*>(executable)->nodes;
    for (const Node& node : nodes) {
      size_t count = 0;
      // Overlap requires an early kernel to wait for the one before it.
      for (const size_t earlier : node.awaited)
        count = std::max(count, nodes[earlier].isEarly ? earlier : ended[earlier]);
      while (node.awaited.contains(count)) ++count;
      queueKernel(queueOf(stream), node, node.isEarly ? 0 : ended.size() - count);
      ended.push_back(count);
    }
  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace emulator
