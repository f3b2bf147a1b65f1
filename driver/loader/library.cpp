#include "driver/loader/library.h"

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>
#include <string>
#include <utility>

#include "runtime/onnx2so.hpp"

namespace onnx2so::driver {
namespace {

namespace fs = std::filesystem;

std::optional<Elf64_Ehdr> readElfHeader(const fs::path& file) {
  Elf64_Ehdr header{};
  std::ifstream stream(file, std::ios::binary);
  stream.read(reinterpret_cast<char*>(&header), sizeof header);
  if (!stream || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  return header;
}

/// dlopen says little about a wrong file, and kills the process on a truncated one.
void checkLoadable(const fs::path& file) {
#ifdef __aarch64__
  constexpr int kMachine = EM_AARCH64;
#else
  constexpr int kMachine = EM_X86_64;
#endif
  const std::optional<Elf64_Ehdr> header = readElfHeader(file);
  if (!header) throw LoadError(file, "not a shared library");
  if (header->e_machine != kMachine) throw LoadError(file, "compiled for another architecture");
  // The table of sections is the last thing in the file.
  if (header->e_shoff + size_t{header->e_shnum} * header->e_shentsize > fs::file_size(file))
    throw LoadError(file, "the library is truncated");
}

std::shared_ptr<void> openLibrary(const fs::path& file) {
  if (access(file.c_str(), F_OK) != 0) throw LoadError(file, std::strerror(errno));
  checkLoadable(file);
  try {
    return openPresentFile(file);
  } catch (const Error& error) {
    throw LoadError(file, error.what());
  }
}

std::vector<const onnx2so_tensor_info*> listTensors(size_t count,
                                                    const onnx2so_tensor_info* (*info)(size_t)) {
  std::vector<const onnx2so_tensor_info*> tensors(count);
  for (size_t i = 0; i < count; ++i) tensors[i] = info(i);
  return tensors;
}

}  // namespace

LoadError::LoadError(const fs::path& file, const std::string& cause)
    : std::runtime_error(file.string() + ": error: " + cause) {}

bool isElfFile(const fs::path& file) { return readElfHeader(file).has_value(); }

Library::Library(const fs::path& file) : file_(file), handle_(openLibrary(file)) {
  const auto entry = reinterpret_cast<onnx2so_entry_fn>(dlsym(handle_.get(), ONNX2SO_ENTRY_SYMBOL));
  if (entry == nullptr) throw LoadError(file, "not a library that onnx2so compiled");
  api_ = entry();
}

std::vector<Library> Library::entries() const {
  std::vector<Library> all(api_->abi_version < 5 ? 1 : api_->entry_count(), *this);
  for (size_t k = 0; k < all.size() && all.size() > 1; ++k) all[k].api_ = api_->entry_at(k);
  return all;
}

std::vector<const onnx2so_tensor_info*> Library::inputs() const {
  return listTensors(api_->input_count(), api_->input_info);
}

std::vector<const onnx2so_tensor_info*> Library::defaults() const {
  if (api_->abi_version < 4) return {};
  return listTensors(api_->default_count(), api_->default_info);
}

std::vector<const onnx2so_tensor_info*> Library::outputs() const {
  return listTensors(api_->output_count(), api_->output_info);
}

std::vector<const onnx2so_tensor_info*> Library::state() const {
  return listTensors(api_->state_count(), api_->state_info);
}

Context::Context(Library library, int threads, const ContextOptions& options)
    : library_(std::move(library)), options_(options) {
  const onnx2so_options given{.struct_size = sizeof(onnx2so_options),
                              .threads = threads,
                              .parallel_for = options.parallelFor,
                              .executor_data = options.executorData,
                              .cuda_device = options.cudaDevice,
                              .cuda_stream = options.cudaStream,
                              .seed = options.seed.value_or(0),
                              .has_seed = options.seed && library_.api().abi_version >= 2 ? 1 : 0,
                              .pool = api_->abi_version >= 6 ? options.pool : nullptr,
                              .max_bytes = options.maxBytes};
  const char* message = "";
  if (library_.api().create(&given, &context_, &message) != ONNX2SO_OK)
    throw LoadError(library_.file(), message);
}

Context::~Context() { library_.api().destroy(context_); }

std::optional<size_t> Context::peakBytes(int32_t memory) const {
  if (library_.api().abi_version < 4) return std::nullopt;
  return library_.api().peak_bytes(context_, memory);
}

size_t Context::prepare(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs) {
  size_t workspace = 0;
  require(api_->prepare(context_, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                        &workspace));
  return workspace;
}

void Context::run(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs) {
  require(api_->run(context_, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
}

void Context::queueRun(std::span<const onnx2so_tensor> inputs, std::span<onnx2so_tensor> outputs) {
  if (library_.api().abi_version < 3) return run(inputs, outputs);
  require(api_->queue_run(context_, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
}

void Context::wait() {
  if (library_.api().abi_version >= 3) require(library_.api().wait(context_));
}

onnx2so_tensor Context::readState(size_t index) {
  onnx2so_tensor tensor{.struct_size = sizeof tensor, .memory = ONNX2SO_MEMORY_CONTEXT};
  require(library_.api().read_state(context_, index, &tensor));
  return tensor;
}

void Context::setState(size_t index, const onnx2so_tensor& tensor) {
  require(library_.api().set_state(context_, index, &tensor));
}

void Context::setStates(std::span<const size_t> indices, std::span<const onnx2so_tensor> tensors) {
  if (library_.api().abi_version >= 2)
    return require(
        library_.api().set_states(context_, indices.data(), tensors.data(), indices.size()));
  // ABI 1 sets one at a time, so a spare context goes first and refuses what this one would.
  Context spare(library_, 1, options_);
  for (Context* context : {&spare, this}) {
    for (size_t k = 0; k < indices.size(); ++k) context->setState(indices[k], tensors[k]);
  }
}

void Context::truncateState(int64_t length) {
  require(library_.api().truncate_state(context_, length));
}

void Context::selectRows(std::span<const onnx2so_row> rows,
                         const std::optional<std::vector<size_t>>& indices) {
  requireAbi6("selecting rows");
  if (indices && indices->empty()) return;
  require(api_->select_rows(context_, rows.data(), rows.size(), indices ? indices->data() : nullptr,
                            indices ? indices->size() : 0));
}

void Context::requireAbi6(std::string_view feature) const {
  if (api_->abi_version < 6)
    throw RunError(std::string(feature) + " needs a newer library; compile it again");
}

void Context::require(onnx2so_status status) const {
  if (status != ONNX2SO_OK) throw RunError(library_.api().error(context_));
}

}  // namespace onnx2so::driver
