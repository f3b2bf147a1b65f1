// What a library holds for NVIDIA's GPUs. The compiler writes these structs, as it does the plan.
//
// A kernel has one parameter, the words that "runtime/device.h" lists. It may take the address of
// a buffer to be a multiple of each power of two, up to 16, that the buffer's size is.
//
// Its blocks share a workspace, which no other kernel uses meanwhile. That begins with counters,
// which are zeros at a launch, and which the kernel must leave so.
#pragma once

#include "runtime/device.h"

namespace onnx2so::runtime::cuda {

constexpr int64_t kCounterBytes = 4096;

struct Binary {
  const char* bytes;
  /// 90 for sm_90.
  int32_t capability;
  bool isPtx;
};

/// Kernels are scheduled for each of a few chips. A GPU loads the modules of one of those, which
/// all have the same kinds of binaries, and skips the launches of the others' functions.
struct Module {
  Table<Binary> binaries;
  int32_t chip;
};

struct Function {
  const char* name;
  int32_t module;
  int32_t threads;
  int32_t sharedBytes;
  /// Its code fixes the size of its clusters, which is 1 if it has none.
  int32_t clusterBlocks;
  /// Whether all its blocks must be resident at once.
  bool isCooperative;
};

/// The kernel that copies within the GPU. Each thread moves one Unit, which is 16, 4 or 1 bytes and
/// divides both addresses.
struct CopyKernel {
  enum Word : int64_t { To = Device::FirstBuffer, From, Bytes, Unit, WordCount };
  static constexpr int32_t kThreads = 256;
};

/// The kernel of a RowWrite, whose fields are its words. It has as many threads in a block, and
/// each moves one Unit of 4 or 1 bytes.
struct RowKernel {
  // clang-format off
  enum Word : int64_t {
    Cache = Device::FirstBuffer, Fresh, Starts, Undo, Before, After, Rows, Tokens, ItemBytes, Wraps,
    Undoes, Unit, WordCount
  };
  // clang-format on
  static_assert(sizeof(RowWrite) == (Unit - Cache) * sizeof(uint64_t));
};

struct Code {
  DeviceCode device;
  Table<Module> modules;
  Table<Function> functions;
  int64_t weightBytes;
  /// The most that any function needs.
  int64_t workspaceBytes;
  /// The functions from this one on are each chip's CopyKernel and RowKernel, if a plan needs
  /// either.
  int64_t firstCopyKernel;
};

}  // namespace onnx2so::runtime::cuda

/// The DeviceCode::open of a Code.
extern "C" onnx2so_status onnx2so_open_cuda(const onnx2so::runtime::DeviceCode& code,
                                            const onnx2so_options& options,
                                            onnx2so::runtime::DeviceNeeds needs,
                                            onnx2so::runtime::Device*& device,
                                            const char*& message);
