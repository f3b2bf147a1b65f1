#include "driver/onnxruntime/api.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "ir/error.h"

namespace onnx2so::driver::ort {
namespace {

namespace fs = std::filesystem;

/// That of onnxruntime 1.10, which has all that "api.h" declares.
constexpr uint32_t kApiVersion = 10;
constexpr int kGetErrorMessage = 2;

const ApiBase* adopted = nullptr;

void addMatches(const fs::path& pattern, std::vector<std::string>& places) {
  glob_t found{};
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0)
    places.insert(places.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
}

/// The folders with a `bin` in which the user's programs lie, this program's first.
std::vector<fs::path> prefixes() {
  std::error_code unknown;
  std::vector<fs::path> folders{
      fs::read_symlink("/proc/self/exe", unknown).parent_path().parent_path()};
  const char* path = std::getenv("PATH");
  std::istringstream entries(path != nullptr ? path : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    const fs::path folder = (fs::path(entry) / "").parent_path();
    if (folder.is_absolute() && folder.filename() == "bin") folders.push_back(folder.parent_path());
  }
  return folders;
}

std::vector<std::string> placesToLook() {
  if (const char* chosen = std::getenv("ONNX2SO_ONNXRUNTIME")) return {chosen};
  const fs::path inWheel = "onnxruntime/capi/libonnxruntime.so*";
  std::vector<std::string> places;
  for (const fs::path& prefix : prefixes()) {
    // The wheel of onnx2so is a prefix among the other packages.
    if (prefix.parent_path().string().ends_with("-packages"))
      addMatches(prefix.parent_path() / inWheel, places);
    addMatches(prefix / "lib/python3*/*-packages" / inWheel, places);
    addMatches(prefix / "lib/libonnxruntime.so*", places);
  }
  places.insert(places.end(), {"libonnxruntime.so", "libonnxruntime.so.1"});
  return places;
}

const ApiBase& load() {
  std::string cause;
  for (const std::string& place : placesToLook()) {
    void* library = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL);
    // Conda's needs the libstdc++ that it comes with, and this process may have loaded an older
    // one.
    if (library == nullptr) library = dlmopen(LM_ID_NEWLM, place.c_str(), RTLD_NOW);
    void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
    if (entry == nullptr) {
      if (const char* error = dlerror(); cause.empty()) cause = error;
      continue;
    }
    const ApiBase& base = *reinterpret_cast<const ApiBase* (*)()>(entry)();
    if (base.getApi(kApiVersion) != nullptr) return base;
    cause = fmt::format("{} is version {}, and 1.10 is needed", place, base.getVersionString());
  }
  CompileError error("onnxruntime could not be loaded");
  error.details = {"note: " + cause,
                   "help: install it with pip or conda, in an environment that is on the PATH",
                   "help: or set ONNX2SO_ONNXRUNTIME to the path of libonnxruntime.so"};
  throw error;
}

const ApiBase& apiBase() {
  static const ApiBase& loaded = adopted != nullptr ? *adopted : load();
  return loaded;
}

}  // namespace

void adopt(const ApiBase& host) { adopted = &host; }

void* functionAt(int place) {
  static void* const* const kTable = apiBase().getApi(kApiVersion);
  return kTable[place];
}

std::string version() { return apiBase().getVersionString(); }

void require(Status* status) {
  if (status == nullptr) return;
  const auto messageOf = reinterpret_cast<const char* (*)(Status*)>(functionAt(kGetErrorMessage));
  throw CompileError(fmt::format("onnxruntime: {}", messageOf(own(status).get())));
}

std::vector<int64_t> dimsOf(const ShapeInfo* info) {
  std::vector<int64_t> dims(get<size_t>(kGetDimensionsCount, info));
  call(kGetDimensions, info, dims.data(), dims.size());
  return dims;
}

std::vector<std::string> stringsOf(const Value* tensor, size_t count) {
  if (count == 0) return {};
  std::string bytes(get<size_t>(kGetStringTensorDataLength, tensor), '\0');
  std::vector<size_t> starts(count + 1, bytes.size());
  call(kGetStringTensorContent, tensor, bytes.data(), bytes.size(), starts.data(), count);
  std::vector<std::string> strings;
  for (size_t i = 0; i < count; ++i)
    strings.push_back(bytes.substr(starts[i], starts[i + 1] - starts[i]));
  return strings;
}

}  // namespace onnx2so::driver::ort
