// What to convert: the models of a folder or of a manifest.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "driver/cli/comparison_options.h"

namespace onnx2so::driver::cli::zoo {

inline constexpr Option kComparingOptions[] = {kAgainstOption, kSizeOption};
inline constexpr OptionGroup kComparingGroup{"Comparing and timing", kComparingOptions};

/// The values of the options of compile and verify, by long name.
using Flags = std::map<std::string, std::vector<std::string>>;

/// Those of `arguments` that a model can be converted with.
Flags flagsIn(const Arguments& arguments);
/// Those of `flags` that are in `groups`, as words of a command line.
std::vector<std::string> wordsOf(const Flags& flags, std::span<const OptionGroup> groups);
/// The options that a job's flags may hold.
std::span<const OptionGroup> flagGroups();

struct Job {
  /// Unique, and a relative path.
  std::string name;
  /// What relative paths in the flags start from. All three paths are absolute.
  std::filesystem::path base;
  std::filesystem::path model;
  /// A data set or a folder of them, which need not hold any.
  std::filesystem::path data;
  Flags flags;
  /// Why it is allowed to fail; empty if it is not.
  std::string knownFailure{};
  /// Whether its flags have a --dim that was given for many models.
  bool sharesDims = false;
};

/// The jobs of `source`, sorted by name. A manifest's flags override `defaults`. Nothing under
/// `output` is a model. Throws CompileError.
std::vector<Job> findJobs(const std::filesystem::path& source, const std::filesystem::path& output,
                          const Flags& defaults);

}  // namespace onnx2so::driver::cli::zoo
