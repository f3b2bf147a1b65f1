#include "driver/cli/zoo/entry.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "codegen/library/staging.h"
#include "codegen/llvm/cpu.h"
#include "codegen/llvm/digest.h"
#include "driver/cli/zoo/json_file.h"
#include "driver/files.h"
#include "driver/manifest.h"
#include "driver/onnxruntime/api.h"
#include "driver/own_files.h"
#include "driver/tensors/tensor_files.h"
#include "driver/verify/provenance.h"
#include "ir/error.h"

namespace onnx2so::driver::cli::zoo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHeaderFile = "model.h";
constexpr const char* kRecordFile = "result.json";
/// Only a model with --max-error has this one.
constexpr const char* kChoicesFile = "model.choices.json";
constexpr const char* kEntryFiles[] = {kLibraryFile, kHeaderFile, kChoicesFile, kRecordFile};
constexpr size_t kKeyLength = 64;

std::string hashOf(const Json& json) {
  codegen::Digest digest;
  const std::string text = toText(json);
  digest.add(std::as_bytes(std::span(text)));
  return digest.text();
}

std::string hashOfFile(const fs::path& file) { return hashOfFiles({&file, 1}); }

std::string hashOfProducts(const fs::path& folder) {
  return hashOfFiles(std::vector{folder / kLibraryFile, folder / kHeaderFile});
}

/// This build of the compiler, and the CPU that it compiles for and compares on.
Json surroundings() {
  const ir::Target host = codegen::targetForCpu(codegen::hostArchitecture(), "native");
  const std::vector<fs::path> build{"/proc/self/exe", compilerFile()};
  return {hashOfFiles(build), codegen::llvmVersion(), host.cpu, host.features};
}

/// The files that a job reads besides the model, by names that do not depend on where it lies.
std::map<std::string, std::string> otherInputsOf(const Job& job) {
  std::map<std::string, std::string> hashes;
  const auto addDataSets = [&](const fs::path& folder, const fs::path& name) {
    for (const fs::path& dataSet : findDataSets(folder)) {
      for (const fs::path& file : fs::directory_iterator(dataSet)) {
        if (isTensorFile(file)) hashes[name / file.lexically_relative(folder)] = hashOfFile(file);
      }
    }
  };
  addDataSets(job.data, "");
  for (const auto& [option, values] : job.flags) {
    for (const std::string& value : values) {
      if (option == "data") addDataSets(job.base / value, value);
      if (option == "choices") hashes[value] = hashOfFile(job.base / value);
      if (isTensorFile(value))
        hashes[value] = hashOfFile(job.base / value.substr(value.find('=') + 1));
    }
  }
  return hashes;
}

bool hasSameExternalData(const Json& record, const Job& job) {
  const auto locations = record.at("data_files").get<std::vector<std::string>>();
  return locations.empty() || record.at("source_blake3") == hashOfModel(job.model, locations);
}

/// Half a file, left by an interrupt, could not be told from one that onnx2so did not write.
bool copyWhole(const fs::path& from, const fs::path& to) {
  try {
    const codegen::Staging staging(to);
    std::error_code error;
    if (fs::copy_file(from, staging.pathOf("copy"), error))
      staging.publish(staging.pathOf("copy"), to);
    return !error;
  } catch (const CompileError&) {
    return false;
  }
}

/// A link takes no time or room, and the compiler replaces files instead of changing them.
void copyEntry(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_directories(to, error);
  for (const char* name : kEntryFiles) {
    fs::remove(to / name, error);
    if (std::string_view(name) == kChoicesFile && !fs::exists(from / name, error)) continue;
    fs::create_hard_link(from / name, to / name, error);
    if (error && !copyWhole(from / name, to / name)) return;
  }
}

bool isKey(const std::string& name) {
  return name.size() == kKeyLength && name.find_first_not_of("0123456789abcdef") == name.npos;
}

/// Closes a folder to other users. Fails if it is not this user's own.
bool makePrivate(const fs::path& folder) {
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && chmod(folder.c_str(), S_IRWXU) == 0;
}

void createPrivateFolders(const fs::path& folder) {
  std::error_code error;
  if (folder.empty() || fs::exists(folder, error) || error) return;
  createPrivateFolders(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);
}

}  // namespace

std::string keyOf(const Job& job) {
  static const Json fixed = surroundings();
  return hashOf(Json{fixed, fs::path(job.name).filename().string(), job.flags, job.sharesDims,
                     hashOfFile(job.model), otherInputsOf(job),
                     job.flags.contains("against") ? ort::version() : ""});
}

std::optional<Outcome> readEntry(const fs::path& folder, const std::string& key, const Job& job) {
  std::optional<Outcome> outcome;
  try {
    explainingJson([&] {
      const Json record = readJson(folder / kRecordFile);
      if (record.at("key") == key && record.at("blake3") == hashOfProducts(folder) &&
          hasSameExternalData(record, job)) {
        outcome = outcomeFrom(record.at("outcome"));
      }
    });
  } catch (const CompileError&) {
    return std::nullopt;
  }
  return outcome;
}

void writeEntry(const fs::path& folder, const std::string& key, const Outcome& outcome,
                const Json& build) {
  writeFile(folder / kRecordFile, toText({{"key", key},
                                          {"blake3", hashOfProducts(folder)},
                                          {"source_blake3", build.at("source_blake3")},
                                          {"data_files", build.at("data_files")},
                                          {"outcome", toJson(outcome)}}));
}

void refuseToReplaceOthersIn(const fs::path& folder) {
  refuseToReplaceOthers(folder / kLibraryFile, OwnFile::Library);
  refuseToReplaceOthers(folder / kHeaderFile, OwnFile::Header);
  refuseToReplaceOthers(folder / kChoicesFile, OwnFile::Choices);
  refuseToReplaceOthers(folder / kRecordFile, OwnFile::ZooResult);
}

void removeEntry(const fs::path& folder) {
  for (const char* name : kEntryFiles) fs::remove(folder / name);
}

Cache::Cache(fs::path folder, int64_t mostBytes)
    : folder_(std::move(folder)), mostBytes_(mostBytes) {
  createPrivateFolders(folder_);
  std::error_code error;
  // The user may have named a folder that serves others too, such as /tmp.
  bool holdsOnlyEntries = true;
  for (fs::directory_iterator entry(folder_, error); entry != end(entry); entry.increment(error))
    holdsOnlyEntries &= isKey(entry->path().filename()) && makePrivate(entry->path());
  const bool isShared =
      (fs::status(folder_, error).permissions() & fs::perms::sticky_bit) != fs::perms::none;
  if (holdsOnlyEntries && !isShared) makePrivate(fs::canonical(folder_, error));
}

void Cache::fetch(const std::string& key, const fs::path& to) const {
  if (!makePrivate(folder_ / key)) return;
  std::error_code absent;
  fs::last_write_time(folder_ / key, fs::file_time_type::clock::now(), absent);
  if (!absent) copyEntry(folder_ / key, to);
}

void Cache::store(const std::string& key, const fs::path& from) const {
  createPrivateFolders(folder_ / key);
  if (makePrivate(folder_ / key)) copyEntry(from, folder_ / key);
  trim();
}

void Cache::trim() const {
  std::vector<std::tuple<fs::file_time_type, fs::path, int64_t>> entries;
  std::error_code gone;
  int64_t total = 0;
  for (fs::directory_iterator entry(folder_, gone); entry != end(entry); entry.increment(gone)) {
    if (!isKey(entry->path().filename())) continue;
    int64_t bytes = 0;
    for (const char* name : kEntryFiles)
      bytes +=
          std::max<int64_t>(static_cast<int64_t>(fs::file_size(entry->path() / name, gone)), 0);
    entries.emplace_back(entry->last_write_time(gone), entry->path(), bytes);
    total += bytes;
  }
  std::ranges::sort(entries);
  for (const auto& [used, folder, bytes] : entries) {
    if (total <= mostBytes_) break;
    for (const char* name : kEntryFiles) fs::remove(folder / name, gone);
    fs::remove(folder, gone);
    total -= bytes;
  }
}

}  // namespace onnx2so::driver::cli::zoo
