// A C++20 wrapper of "onnx2so.h", with ownership, spans and exceptions. It is only this header.
//
//     const onnx2so::Model model = onnx2so::Model::open("digits.so");
//     onnx2so::Session session(model);
//     const std::vector<onnx2so::Output> outputs = session.run({{pixels, {1, 1, 8, 8}}});
//     const std::span<const float> probabilities = outputs[0].as<float>();
#pragma once

#include <dlfcn.h>
#include <sys/stat.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "onnx2so.h"

namespace onnx2so {

struct Error : std::runtime_error {
  Error(onnx2so_status code, const std::string& message)
      : std::runtime_error(message), status(code) {}

  onnx2so_status status;
};

/// dlopen hands back whatever it has loaded under the same name, although the file may have been
/// replaced since. So this name spells the file's inode, in separators that change nothing.
inline std::shared_ptr<void> openPresentFile(const std::filesystem::path& file) {
  std::error_code failure;
  const std::filesystem::path path = std::filesystem::canonical(file, failure);
  struct stat status{};
  if (failure || stat(path.c_str(), &status) != 0)
    throw Error(ONNX2SO_ERROR_ARGUMENT, "cannot find " + file.string());
  std::string name = path.parent_path().string() + "/";
  for (ino_t inode = status.st_ino; inode != 0; inode /= 2) name += inode % 2 == 1 ? "./" : "/";
  void* handle = dlopen((name + path.filename().string()).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw Error(ONNX2SO_ERROR_ARGUMENT, dlerror());
  return {handle, dlclose};
}

/// The C API's number for an element type.
template <class Element>
constexpr onnx2so_type typeOf() {
  using T = std::remove_cv_t<Element>;
  constexpr size_t kBytes = sizeof(T);
  if constexpr (std::is_same_v<T, onnx2so_string>) {
    return ONNX2SO_STRING;
  } else if constexpr (std::is_same_v<T, bool>) {
    return ONNX2SO_BOOL;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(kBytes == 4 || kBytes == 8);
    return kBytes == 4 ? ONNX2SO_FLOAT32 : ONNX2SO_FLOAT64;
  } else if constexpr (std::is_signed_v<T>) {
    return kBytes == 1   ? ONNX2SO_INT8
           : kBytes == 2 ? ONNX2SO_INT16
           : kBytes == 4 ? ONNX2SO_INT32
                         : ONNX2SO_INT64;
  } else {
    static_assert(std::is_unsigned_v<T>);
    return kBytes == 1   ? ONNX2SO_UINT8
           : kBytes == 2 ? ONNX2SO_UINT16
           : kBytes == 4 ? ONNX2SO_UINT32
                         : ONNX2SO_UINT64;
  }
}

/// A view of the caller's elements, with a shape.
class Input {
 public:
  /// `type` is for those that C++ lacks, such as float16 in `uint16_t`.
  template <std::ranges::contiguous_range Range>
  Input(const Range& elements, std::vector<int64_t> shape,
        onnx2so_type type = typeOf<std::ranges::range_value_t<Range>>())
      : bytes_(std::as_bytes(std::span(elements))), shape_(std::move(shape)), type_(type) {}

  onnx2so_tensor tensor() const {
    onnx2so_tensor tensor{};
    tensor.struct_size = sizeof tensor;
    tensor.type = type_;
    tensor.rank = static_cast<int32_t>(shape_.size());
    tensor.shape = shape_.data();
    tensor.data = const_cast<std::byte*>(bytes_.data());
    tensor.bytes = bytes_.size();
    return tensor;
  }

 private:
  std::span<const std::byte> bytes_;
  std::vector<int64_t> shape_;
  onnx2so_type type_;
};

/// A view of an output, which lies in its session until the next run.
struct Output {
  onnx2so_tensor tensor;

  std::span<const int64_t> shape() const {
    return {tensor.shape, static_cast<size_t>(tensor.rank)};
  }

  template <class Element>
  std::span<const Element> as(onnx2so_type type = typeOf<Element>()) const {
    if (tensor.kind != ONNX2SO_KIND_TENSOR || tensor.type != type)
      throw Error(ONNX2SO_ERROR_ARGUMENT, "the output is no tensor of that type");
    return {static_cast<const Element*>(tensor.data), tensor.bytes / sizeof(Element)};
  }
};

/// An entry of a library, which stays loaded while a copy of this, or anything made from one,
/// lives.
class Model {
 public:
  /// For a library that the program links: `Model(digits_entry())`.
  explicit Model(const onnx2so_api* api, std::shared_ptr<void> handle = {})
      : api_(api), handle_(std::move(handle)) {}

  /// Loads what is in `file` now, even if an earlier file of that name is still loaded.
  static Model open(const std::filesystem::path& file) {
    std::shared_ptr<void> handle = openPresentFile(file);
    const auto entry =
        reinterpret_cast<onnx2so_entry_fn>(dlsym(handle.get(), ONNX2SO_ENTRY_SYMBOL));
    if (entry == nullptr)
      throw Error(ONNX2SO_ERROR_ARGUMENT, "onnx2so did not compile " + file.string());
    return Model(entry(), std::move(handle));
  }

  /// Throws unless the library has that version of the C API.
  const onnx2so_api& api(uint32_t version = 1) const {
    if (api_->abi_version < version)
      throw Error(ONNX2SO_ERROR_UNSUPPORTED, "the library is too old for this; compile it again");
    return *api_;
  }

  std::string_view name() const { return api_->name(); }
  /// How it was built, as JSON.
  std::string_view manifest() const { return api_->manifest(); }
  const onnx2so_metadata& metadata() const { return *api(6).metadata(); }
  std::map<std::string_view, std::string_view> properties() const {
    std::map<std::string_view, std::string_view> all;
    for (size_t k = 0; k < metadata().count; ++k) all[metadata().keys[k]] = metadata().values[k];
    return all;
  }

  std::vector<const onnx2so_tensor_info*> inputs() const {
    return list(api_->input_count(), api_->input_info);
  }
  std::vector<const onnx2so_tensor_info*> outputs() const {
    return list(api_->output_count(), api_->output_info);
  }

  /// Another entry of its library, by its prefix in C.
  Model entry(std::string_view wanted) const {
    for (const onnx2so_api* other : list(api(5).entry_count(), api_->entry_at)) {
      if (other->name() == wanted) return Model(other, handle_);
    }
    throw Error(ONNX2SO_ERROR_ARGUMENT, "the library has no entry " + std::string(wanted));
  }

  /// Threads for any sessions to share, also those of other libraries.
  std::shared_ptr<onnx2so_pool> createPool(int32_t threads = 0) const {
    onnx2so_pool* pool = nullptr;
    if (const onnx2so_status status = api(6).create_pool(threads, &pool))
      throw Error(status, "cannot start that many threads");
    return {pool, [model = *this](onnx2so_pool* done) { model.api().destroy_pool(done); }};
  }

 private:
  template <class Item>
  static std::vector<Item> list(size_t count, Item (*at)(size_t)) {
    std::vector<Item> items;
    while (items.size() < count) items.push_back(at(items.size()));
    return items;
  }

  const onnx2so_api* api_;
  std::shared_ptr<void> handle_;
};

struct SessionOptions {
  int32_t threads = 0;
  std::shared_ptr<onnx2so_pool> pool{};
  uint64_t maxBytes = 0;
};

/// A context. It serves one call at a time, but for `cancel`.
class Session {
 public:
  explicit Session(Model model, const SessionOptions& options = {})
      : model_(std::move(model)), pool_(options.pool), context_(nullptr, model_.api().destroy) {
    onnx2so_options given{};
    given.struct_size = sizeof given;
    given.threads = options.threads;
    given.pool = options.pool.get();
    given.max_bytes = options.maxBytes;
    onnx2so_context* context = nullptr;
    const char* message = "";
    if (const onnx2so_status status = model_.api().create(&given, &context, &message))
      throw Error(status, message);
    context_.reset(context);
  }
  Session(Session&&) = default;
  /// The old context would outlive its library.
  Session& operator=(Session&&) = delete;
  ~Session() = default;

  const Model& model() const { return model_; }
  /// For the rest of the C API.
  onnx2so_context* get() const { return context_.get(); }

  std::vector<Output> run(const std::vector<Input>& inputs) { return run(model_, inputs); }
  /// `entry` is of the same library.
  std::vector<Output> run(const Model& entry, const std::vector<Input>& inputs) {
    std::vector<onnx2so_tensor> given, results(entry.api().output_count());
    for (const Input& input : inputs) given.push_back(input.tensor());
    for (onnx2so_tensor& result : results) {
      result.struct_size = sizeof result;
      result.memory = ONNX2SO_MEMORY_CONTEXT;
    }
    check(entry.api().run(get(), given.data(), given.size(), results.data(), results.size()));
    std::vector<Output> outputs;
    for (const onnx2so_tensor& result : results) outputs.push_back({result});
    return outputs;
  }

  void cancel() { model_.api(6).cancel(get()); }
  void setTimeout(std::chrono::duration<double> limit) {
    model_.api(6).set_timeout(get(), limit.count());
  }
  void releaseMemory() { model_.api(6).release_memory(get()); }

  void resetState() { model_.api().reset_state(get()); }
  void truncateState(int64_t length) { check(model_.api().truncate_state(get(), length)); }
  void selectRows(std::span<const onnx2so_row> rows) {
    check(model_.api(6).select_rows(get(), rows.data(), rows.size(), nullptr, 0));
  }

 private:
  void check(onnx2so_status status) const {
    if (status != ONNX2SO_OK) throw Error(status, model_.api().error(get()));
  }

  Model model_;
  std::shared_ptr<onnx2so_pool> pool_;
  std::unique_ptr<onnx2so_context, void (*)(onnx2so_context*)> context_;
};

}  // namespace onnx2so
