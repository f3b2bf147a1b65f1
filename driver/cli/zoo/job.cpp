#include "driver/cli/zoo/job.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/cli/shared_options.h"
#include "driver/cli/zoo/json_file.h"
#include "driver/error.h"

namespace onnx2so::driver::cli::zoo {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr OptionGroup kFlagGroups[] = {kCodeGroup,  kBoundGroup,     kShapeGroup,
                                       kGraphGroup, kToleranceGroup, kComparingGroup};

/// "vision/resnet" for vision/resnet.onnx, and for vision/resnet/model.onnx.
std::string nameOf(fs::path relative) {
  relative.replace_extension();
  if (relative.filename() == "model" && relative.has_parent_path())
    relative = relative.parent_path();
  std::string name;
  for (const fs::path& part : relative.relative_path()) {
    if (part != "..") name += (name.empty() ? "" : "/") + part.string();
  }
  return name;
}

std::vector<fs::path> modelsUnder(const fs::path& folder, const fs::path& output) {
  std::vector<fs::path> models;
  std::error_code absent;
  for (fs::recursive_directory_iterator entry(folder,
                                              fs::directory_options::follow_directory_symlink);
       entry != end(entry); ++entry) {
    const fs::path& path = entry->path();
    const bool isSkipped =
        path.filename().string().starts_with('.') || fs::equivalent(path, output, absent);
    // A link to a folder above it would be followed for ever.
    if (isSkipped ||
        (entry->is_symlink() &&
         path.string().starts_with(fs::canonical(path, absent).string() + "/") && !absent)) {
      entry.disable_recursion_pending();
    } else if (path.extension() == ".onnx" && !entry->is_directory()) {
      models.push_back(path);
    }
  }
  if (models.empty())
    throw CompileError(fmt::format("there is no .onnx file under '{}'", folder.string()));
  return models;
}

/// Gathers jobs. A later one takes the place of an earlier one of the same model and name.
class JobList {
 public:
  JobList(fs::path base, fs::path output) : base_(std::move(base)), output_(std::move(output)) {}

  void addEntry(const Json& entry, Flags flags) {
    requireOnlyKeys(entry, {"path", "name", "flags", "data", "known_failure"});
    const fs::path path = (base_ / entry.at("path").get<std::string>()).lexically_normal();
    const bool isFolder = fs::is_directory(path);
    if (isFolder && (entry.contains("name") || entry.contains("data"))) {
      throw CompileError("a folder cannot have a 'name' or 'data'");
    }
    overrideFlags(flags, entry);
    for (const fs::path& model : isFolder ? modelsUnder(path, output_) : std::vector{path}) {
      add({.name = entry.value("name", nameOf(model.lexically_relative(base_))),
           .base = base_,
           .model = model,
           .data = entry.contains("data") ? base_ / entry["data"].get<std::string>()
                                          : model.parent_path(),
           .flags = flags,
           .knownFailure = entry.value("known_failure", "")});
    }
  }

  static void overrideFlags(Flags& flags, const Json& object) {
    try {
      const Arguments given(object.value("flags", std::vector<std::string>()), kFlagGroups);
      if (!given.operands().empty())
        throw UsageError(fmt::format("'{}' is not an option", given.operands()[0]));
      for (auto& [name, values] : flagsIn(given)) flags[name] = std::move(values);
    } catch (const UsageError& error) {
      throw CompileError(fmt::format("in 'flags': {}", error.what()));
    }
  }

  std::vector<Job> take() {
    std::vector<Job> jobs;
    for (auto& [name, job] : byName_) jobs.push_back(std::move(job));
    return jobs;
  }

 private:
  void add(Job job) {
    if (job.name.empty() || job.name != nameOf(job.name + "/model.onnx") ||
        fs::path(job.name).lexically_normal() != job.name) {
      throw CompileError(
          fmt::format("'{}' cannot be the name of a folder inside the output", job.name));
    }
    if (job.flags.contains("max-error") && job.flags.contains("choices"))
      throw CompileError(
          "--max-error keeps a model's choices beside its library, so takes no --choices");
    Job& place = byName_[job.name];
    if (!place.model.empty() && place.model != job.model) {
      throw CompileError(fmt::format("both '{}' and '{}' are named '{}'", place.model.string(),
                                     job.model.string(), job.name));
    }
    place = std::move(job);
  }

  fs::path base_, output_;
  std::map<std::string, Job> byName_;
};

void readManifest(const Json& manifest, Flags flags, JobList& jobs) {
  requireOnlyKeys(manifest, {"format_version", "flags", "models"});
  requireVersion(manifest, kManifestVersion);
  JobList::overrideFlags(flags, manifest);
  const auto entries = manifest.at("models").get<std::vector<Json>>();
  if (entries.empty()) throw CompileError("'models' is empty");
  for (size_t k = 0; k < entries.size(); ++k) {
    try {
      explainingJson([&] { jobs.addEntry(entries[k], flags); });
    } catch (CompileError& error) {
      error.details.push_back(fmt::format("in entry {} of 'models'", k + 1));
      throw;
    }
  }
}

}  // namespace

std::span<const OptionGroup> flagGroups() { return kFlagGroups; }

Flags flagsIn(const Arguments& arguments) {
  // A mistake in these would otherwise show only once each model has been compiled.
  isAgainstOnnxruntime(arguments);
  parseSizes(arguments.values("size"));
  Flags flags;
  for (const OptionGroup& group : kFlagGroups) {
    for (const Option& option : group.options()) {
      const std::string name = option.longName();
      if (arguments.has(name)) flags[name] = arguments.values(name);
    }
  }
  return flags;
}

std::vector<std::string> wordsOf(const Flags& flags, std::span<const OptionGroup> groups) {
  std::vector<std::string> words;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options()) {
      const auto given = flags.find(option.longName());
      if (given == flags.end()) continue;
      if (option.value == nullptr) words.push_back("--" + given->first);
      for (const std::string& value : given->second)
        words.push_back(fmt::format("--{}={}", given->first, value));
    }
  }
  return words;
}

std::vector<Job> findJobs(const fs::path& source, const fs::path& output, const Flags& defaults) {
  const bool isFolder = fs::is_directory(source);
  JobList jobs(fs::canonical(isFolder ? source : fs::absolute(source).parent_path()), output);
  if (isFolder) {
    jobs.addEntry({{"path", "."}}, defaults);
  } else {
    explainingJson([&] { readManifest(readJson(source), defaults, jobs); });
  }
  return jobs.take();
}

}  // namespace onnx2so::driver::cli::zoo
