#include "driver/cli/zoo/job.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <strings.h>

#include <algorithm>
#include <boost/program_options/parsers.hpp>
#include <regex>
#include <set>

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
    } else if (strcasecmp(path.extension().c_str(), ".onnx") == 0 && !entry->is_directory()) {
      models.push_back(path);
    }
  }
  if (models.empty())
    throw CompileError(fmt::format("there is no .onnx file under '{}'", folder.string()));
  return models;
}

bool isPattern(const fs::path& path) {
  return path.string().find_first_of("*?[") != std::string::npos && !fs::exists(path);
}

/// The models whose path matches, or one of whose folders does. `**` crosses folders.
std::vector<fs::path> modelsLike(const fs::path& pattern, const fs::path& output) {
  fs::path folder = pattern;
  while (isPattern(folder)) folder = folder.parent_path();
  const std::string given = pattern.lexically_relative(folder);
  const std::string glob = std::regex_replace(given, std::regex(R"(\*\*/?)"), "*");
  std::vector<fs::path> models = modelsUnder(folder, output);
  std::erase_if(models, [&](const fs::path& model) {
    return fnmatch(glob.c_str(), model.lexically_relative(folder).c_str(),
                   FNM_LEADING_DIR | (glob == given ? FNM_PATHNAME : 0)) != 0;
  });
  if (models.empty()) throw CompileError(fmt::format("no model matches '{}'", pattern.string()));
  return models;
}

std::optional<std::string> textAt(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  if (!object[key].is_string())
    throw CompileError(fmt::format("'{}' must be a string, not {}", key, object[key].dump()));
  return object[key];
}

/// Those of a manifest or of an entry: words, or one string that is split as a shell would.
Flags ownFlags(const Json& object) try {
  const Json flags = object.value("flags", Json::array());
  std::vector<std::string> words;
  if (flags.is_string()) {
    words = boost::program_options::split_unix(flags.get<std::string>());
  } else if (flags.is_array()) {
    for (const Json& word : flags)
      words.push_back(word.is_string() ? word.get<std::string>() : word.dump());
  } else {
    throw UsageError("a list or a string is needed, not " + flags.dump());
  }
  const Arguments given(words, kFlagGroups);
  if (!given.operands().empty())
    throw UsageError(fmt::format("'{}' is not an option", given.operands()[0]));
  return flagsIn(given);
} catch (const std::exception& error) {
  throw CompileError(fmt::format("in 'flags': {}", error.what()));
}

Flags overriding(Flags flags, Flags defaults) {
  flags.merge(defaults);
  return flags;
}

/// Gathers jobs. A later one takes the place of what a folder or a pattern gave for its model.
class JobList {
 public:
  JobList(fs::path base, fs::path output) : base_(std::move(base)), output_(std::move(output)) {}

  void addEntry(const Json& entry, const Flags& defaults) {
    if (entry.is_string()) return addEntry({{"path", entry}}, defaults);
    requireOnlyKeys(entry, {"path", "name", "flags", "data", "known_failure"});
    const auto given = textAt(entry, "path"), name = textAt(entry, "name"),
               data = textAt(entry, "data");
    if (!given) throw CompileError("a model needs a 'path'");
    const fs::path path = (base_ / *given).lexically_normal();
    const bool isMany = fs::is_directory(path) || isPattern(path);
    if (isMany && (name || data))
      throw CompileError("a folder or a pattern cannot have a 'name' or 'data'");
    const Flags own = ownFlags(entry), flags = overriding(own, defaults);
    for (const fs::path& model : isPattern(path) ? modelsLike(path, output_)
                                 : isMany        ? modelsUnder(path, output_)
                                                 : std::vector{path}) {
      add({.name = name.value_or(nameOf(model.lexically_relative(base_))),
           .base = base_,
           .model = model,
           .data = data ? base_ / *data : model.parent_path(),
           .flags = flags,
           .knownFailure = textAt(entry, "known_failure").value_or(""),
           .sharesDims = flags.contains("dim") && (isMany || !own.contains("dim"))},
          !isMany);
    }
  }

  std::vector<Job> take() {
    std::vector<Job> jobs;
    for (auto& [name, job] : byName_) jobs.push_back(std::move(job));
    return jobs;
  }

 private:
  void add(Job job, bool isListed) {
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
    if (isListed && !listed_.insert(job.name).second && place.flags != job.flags) keepApart(place);
    place = std::move(job);
  }

  void keepApart(Job earlier) {
    const std::string name = earlier.name;
    for (int k = 1; byName_.contains(earlier.name); ++k)
      earlier.name = fmt::format("{}~{}", name, k);
    fmt::print(stderr,
               "note: '{}' is listed twice with different flags, so the first is now '{}'; give "
               "each a 'name'\n",
               printable(name), printable(earlier.name));
    byName_.emplace(earlier.name, earlier);
  }

  fs::path base_, output_;
  std::map<std::string, Job> byName_;
  /// The names of those that an entry of their own has given.
  std::set<std::string> listed_;
};

void readManifest(const Json& manifest, const Flags& defaults, JobList& jobs) {
  requireOnlyKeys(manifest, {"$schema", "format_version", "flags", "models"});
  if (manifest.contains("format_version")) requireVersion(manifest, kManifestVersion);
  const Flags flags = overriding(ownFlags(manifest), defaults);
  const Json entries = manifest.value("models", Json());
  if (!entries.is_array()) throw CompileError("'models' must be a list, not " + entries.dump());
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
