#include "runtime/cuda/residence.h"

#include "runtime/os.h"

namespace onnx2so::runtime::cuda {
namespace {

os::Mutex residencesMutex;
Residence* residences = nullptr;

/// The first with griddepcontrol. Older code has no wait in it, whichever GPU runs it.
constexpr int32_t kFirstWithDependentLaunch = 90;

/// Machine code runs on the later GPUs of its own generation. PTX, which the driver must first
/// compile, runs on all later ones.
struct Selection {
  int32_t chip = -1;
  int64_t binary = 0;
  int32_t merit = -1;
};

/// The best of those whose merit is below `limit`.
Selection bestBinaries(Table<Module> modules, int32_t capability, int32_t limit) {
  Selection best;
  for (const auto& [binaries, chip] : modules) {
    for (int64_t k = 0; k < binaries.size; ++k) {
      const Binary& binary = binaries[k];
      const bool runs = binary.capability <= capability &&
                        (binary.isPtx || binary.capability / 10 == capability / 10);
      const int32_t merit = binary.isPtx ? 0 : binary.capability;
      if (runs && merit > best.merit && merit < limit) best = {chip, k, merit};
    }
  }
  return best;
}

}  // namespace

Residence::Residence(const Code& code, int32_t ordinal, Carver& carver)
    : code_(code),
      ordinal_(ordinal),
      modules_(carver.take<Handle>(code.modules.size)),
      entries_(carver.take<Entry>(code.functions.size)) {}

/// It may outlive the context that makes it, so it cannot come from that one's allocator.
Residence* Residence::create(const Code& code, int32_t ordinal) {
  Carver measure;
  measure.take<Residence>(1);
  const Residence dummy(code, ordinal, measure);
  void* memory = os::allocate(nullptr, measure.used(), kAlignment);
  if (memory == nullptr) return nullptr;
  Carver carver(memory);
  auto* made = new (At{carver.take<Residence>(1)}) Residence(code, ordinal, carver);
  made->ownBytes_ = measure.used();
  return made;
}

Residence* Residence::join(const Code& code, const char* weights, Stream& stream,
                           onnx2so_status& status, const char*& message) {
  const os::Lock lock(residencesMutex);
  Residence* found = residences;
  while (found != nullptr && found->ordinal_ != stream.ordinal()) found = found->next_;
  if (found == nullptr) {
    found = create(code, stream.ordinal());
    if (found == nullptr) {
      status = ONNX2SO_ERROR_RESOURCE;
      message = "out of memory";
      return nullptr;
    }
    status = found->load(weights, stream, message);
    if (status != ONNX2SO_OK) {
      found->destroy(stream);
      return nullptr;
    }
    found->next_ = residences;
    residences = found;
  }
  ++found->users_;
  return found;
}

void Residence::quit(Stream& stream) {
  const os::Lock lock(residencesMutex);
  if (--users_ > 0) return;
  Residence** link = &residences;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  destroy(stream);
}

onnx2so_status Residence::load(const char* weights, Stream& stream, const char*& message) {
  const auto fail = [&](onnx2so_status status, const char* cause) {
    message = cause;
    return status;
  };
  // A Jetson refuses the machine code of the other GPUs of its generation, so the next best is
  // tried.
  for (int32_t limit = INT32_MAX; code_.modules.size != 0;) {
    const auto [chip, binary, merit] = bestBinaries(code_.modules, stream.capability(), limit);
    if (chip < 0) {
      return fail(ONNX2SO_ERROR_UNSUPPORTED,
                  limit == INT32_MAX
                      ? "this GPU is older than those that the library was compiled for; compile "
                        "it again with another --gpu, which may be sm_80 or later"
                      : "the NVIDIA driver could not load the library's kernels; it may be older "
                        "than the CUDA Toolkit that compiled them");
    }
    chip_ = chip;
    if (loadKernels(stream, binary)) break;
    unloadKernels(stream);
    limit = merit;
  }
  if (code_.weightBytes == 0) return ONNX2SO_OK;
  weights_ = stream.allocate(code_.weightBytes);
  if (weights_ == nullptr)
    return fail(ONNX2SO_ERROR_RESOURCE, "out of memory: the GPU has no room for the weights");
  stream.copy(weights_, weights, code_.weightBytes);
  Text cause;
  if (stream.finish(cause) == ONNX2SO_OK) return ONNX2SO_OK;
  return fail(ONNX2SO_ERROR_RESOURCE, "the weights could not be copied to the GPU");
}

bool Residence::loadKernels(Stream& stream, int64_t binary) {
  for (int64_t k = 0; k < code_.modules.size; ++k) {
    if (code_.modules[k].chip != chip_) continue;
    modules_[k] = stream.loadModule(code_.modules[k].binaries[binary].bytes);
    if (modules_[k] == nullptr) return false;
  }
  for (int64_t k = 0; k < code_.functions.size; ++k) {
    const Function& function = code_.functions[k];
    if (modules_[function.module] == nullptr) continue;
    const int32_t capability = code_.modules[function.module].binaries[binary].capability;
    entries_[k] = stream.findFunction(modules_[function.module], function,
                                      capability >= kFirstWithDependentLaunch);
    if (entries_[k].handle == nullptr) return false;
  }
  return true;
}

void Residence::unloadKernels(Stream& stream) {
  for (int64_t k = 0; k < code_.functions.size; ++k) entries_[k] = {};
  for (int64_t k = 0; k < code_.modules.size; ++k) {
    if (modules_[k] != nullptr) stream.driver().cuModuleUnload(modules_[k]);
    modules_[k] = nullptr;
  }
}

void Residence::destroy(Stream& stream) {
  if (weights_ != nullptr) stream.release(weights_);
  unloadKernels(stream);
  os::release(nullptr, this, ownBytes_);
}

}  // namespace onnx2so::runtime::cuda
