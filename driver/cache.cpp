// The folder holds two kinds of file, each named by a digest:
//
//     MODEL.data    the model's data files, known only once it has been imported
//     WHOLE.so      the library of a model together with those
//
// Processes lock a file with flock while they need it, and evict only those that they can lock.

#include "driver/cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/digest.h"
#include "driver/error.h"
#include "driver/loader/library.h"
#include "driver/manifest.h"
#include "driver/options/table.h"
#include "frontend/proto/mapped_file.h"

namespace onnx2so::driver {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Bytes = std::span<const std::byte>;

constexpr uint64_t kDefaultMegabytes = 10'000;
/// After this long a folder is taken for what a killed compiler left behind.
constexpr std::chrono::hours kAbandoned{24};

fs::path variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

uint64_t capacity() {
  const std::string text = variable("ONNX2SO_CACHE_MB");
  uint32_t megabytes = kDefaultMegabytes;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc() || *end != '\0'))
    throw UsageError(fmt::format("ONNX2SO_CACHE_MB must be a whole number, not '{}'", text));
  return uint64_t{megabytes} * 1'000'000;
}

/// Nothing if it cannot be written.
std::optional<fs::path> cacheFolder() {
  const std::optional<fs::path> root = cacheRoot();
  if (!root) return std::nullopt;
  fs::path folder = fs::absolute(*root / "sessions");
  std::error_code ignored;
  fs::create_directories(*root, ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || access(folder.c_str(), W_OK) != 0) return std::nullopt;
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    throw FileError(folder,
                    "another user may write in this cache, and so could have code run; "
                    "set ONNX2SO_CACHE to a folder of your own");
  return folder;
}

/// Null if `file` is not there, or is taken and `kind` has LOCK_NB.
std::shared_ptr<void> lock(const fs::path& file, int flags, int kind) {
  while (true) {
    const int descriptor = open(file.c_str(), flags | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0) return nullptr;
    // Closing would not unlock it while the child of a fork lives.
    std::shared_ptr<int> held(new int(descriptor), [](const int* done) {
      flock(*done, LOCK_UN);
      close(*done);
      delete done;
    });
    if (flock(descriptor, kind) != 0) {
      if (errno == EINTR) continue;
      return nullptr;
    }
    struct stat status{};
    if (fstat(descriptor, &status) != 0) return nullptr;
    if (status.st_nlink > 0) return held;
  }
}

void markAsUsed(const fs::path& file) { utimensat(AT_FDCWD, file.c_str(), nullptr, 0); }

void evictLeastRecentlyUsed(const fs::path& folder, uint64_t capacity) {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> files;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::file_time_type used = entry.last_write_time(gone);
    if (gone) continue;
    if (entry.is_directory(gone)) {
      if (fs::file_time_type::clock::now() - used > kAbandoned) fs::remove_all(entry, gone);
    } else if (const uint64_t bytes = entry.file_size(gone); !gone) {
      files.emplace_back(used, bytes, entry);
    }
  }
  std::ranges::sort(files, std::greater());
  uint64_t total = 0;
  for (const auto& [used, bytes, file] : files) {
    total += bytes;
    if (total <= capacity) continue;
    if (const auto held = lock(file, 0, LOCK_EX | LOCK_NB)) fs::remove(file, gone);
  }
}

std::string digestOf(Bytes bytes) {
  codegen::Digest digest;
  digest.add(bytes);
  return digest.text();
}

std::string digestOf(const Json& value) {
  return digestOf(std::as_bytes(std::span<const uint8_t>(Json::to_cbor(value))));
}

std::string digestOfFile(const fs::path& file) {
  return digestOf(frontend::MappedFile(file, file.string()).bytes());
}

/// All but the model that a library depends on.
Json recipeOf(const CompileOptions& options) {
  // Two builds of one version may compile differently.
  struct stat build{};
  stat(compilerFile().c_str(), &build);
  const ir::Target host = codegen::targetForCpu(codegen::hostArchitecture(), "native");
  Json recipe = {version(), build.st_size, build.st_mtime, codegen::llvmVersion(),
                 host.cpu,  host.features};
  for (const CompileOption& row : compileOptionTable()) recipe.push_back(row.field.get(options));
  for (const auto& [name, value] : options.import.bindings) {
    if (const auto* array = std::get_if<ir::Array>(&value)) {
      recipe.push_back({array->element(), array->dims(), digestOf(array->bytes())});
    } else {
      recipe.push_back(std::get<std::string>(value));
    }
  }
  if (!options.choices.empty()) recipe.push_back(digestOfFile(options.choices));
  if (fs::is_directory(options.data)) {
    std::map<std::string, std::string> samples;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(options.data))
      if (entry.is_regular_file()) samples[entry.path()] = digestOfFile(entry);
    recipe.push_back(samples);
  }
  return recipe;
}

/// Continues the digest of a model with the files that `list` names, as its manifest would.
std::optional<std::string> digestWithData(codegen::Digest& digest, const fs::path& list,
                                          const fs::path& dataFolder) {
  const Json locations = Json::parse(std::ifstream(list), nullptr, false);
  if (!locations.is_array()) return std::nullopt;
  try {
    for (const std::string location : locations)
      digest.add(frontend::MappedFile(dataFolder / location, "the file").bytes());
  } catch (const CompileError&) {
    return std::nullopt;  // The importer says it better.
  }
  return digest.text();
}

bool loads(const fs::path& library) try {
  const Library loaded(library);
  return true;
} catch (const LoadError&) {
  return false;
}

}  // namespace

std::optional<fs::path> cacheRoot() {
  if (fs::path root = variable("ONNX2SO_CACHE"); !root.empty()) return root;
  if (const fs::path root = variable("XDG_CACHE_HOME"); !root.empty()) return root / "onnx2so";
  if (const fs::path root = variable("HOME"); !root.empty()) return root / ".cache/onnx2so";
  return std::nullopt;
}

CachedLibrary compileCached(const ModelSource& model, const CompileOptions& options) {
  if (options.hasExternalWeights || (options.maxError > 0 && !options.choices.empty()))
    throw UsageError("a library in the cache has no files beside it, neither weights nor choices");
  const uint64_t most = capacity();
  const std::optional<fs::path> folder = most > 0 ? cacheFolder() : std::nullopt;
  const auto* file = std::get_if<fs::path>(&model);
  const auto* bytes = std::get_if<Bytes>(&model);
  if (!folder || (file == nullptr && bytes == nullptr)) {
    const auto temporary = std::make_shared<TemporaryLibrary>(model, options);
    return {temporary->path(), temporary};
  }

  const Json recipe = recipeOf(options);
  const auto named = [&](const std::string& source, const char* suffix) {
    return *folder / (digestOf(Json{source, recipe}) + suffix);
  };
  codegen::Digest digest;
  digest.add(file != nullptr ? frontend::MappedFile(*file, "the file").bytes() : *bytes);
  const fs::path list = named(digest.text(), ".data");
  // Of several processes that start at once, one compiles and the others wait.
  const std::shared_ptr<void> turn = lock(list, O_CREAT, LOCK_EX);
  markAsUsed(list);
  const fs::path dataFolder =
      file != nullptr ? file->parent_path() : options.import.dataFolder.value_or("");
  if (const std::optional<std::string> source = digestWithData(digest, list, dataFolder)) {
    CachedLibrary found{named(*source, ".so"), nullptr};
    found.hold = lock(found.path, 0, LOCK_SH);
    markAsUsed(found.path);
    if (found.hold != nullptr && loads(found.path)) return found;
  }

  const TemporaryFolder staging(*folder);
  const fs::path fresh = staging.path() / "model.so";
  compile(model, fresh, options);
  // The name comes from what the compiler has read, in case the model has changed meanwhile.
  const Json manifest = Json::parse(Library(fresh).api().manifest());
  const CachedLibrary made{named(manifest.at("source_blake3"), ".so"), lock(fresh, 0, LOCK_SH)};
  fs::rename(fresh, made.path);
  std::ofstream(list) << manifest.at("data_files");
  evictLeastRecentlyUsed(*folder, most);
  return made;
}

}  // namespace onnx2so::driver
