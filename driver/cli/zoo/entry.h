// An entry is a folder with a library that passed, its header, and a record of what it was made
// from. A model's folder in the output is one, which is how a run resumes, and the cache holds
// more.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "driver/cli/zoo/job.h"
#include "driver/cli/zoo/outcome.h"

namespace onnx2so::driver::cli::zoo {

inline constexpr const char* kLibraryFile = "model.so";

/// A hash of all that decides a job's outcome but for the model's external data, which only
/// parsing the model would find. An entry lists that, and it is checked when the entry is read.
std::string keyOf(const Job& job);

/// What `folder` records, if it is a whole entry for this key and for the job's external data.
std::optional<Outcome> readEntry(const std::filesystem::path& folder, const std::string& key,
                                 const Job& job);
/// Makes an entry of a folder that has the library. `build` is the library's manifest.
void writeEntry(const std::filesystem::path& folder, const std::string& key, const Outcome& outcome,
                const Json& build);
/// Throws FileError if a file in `folder` has the name of an entry's, but onnx2so did not write it.
void refuseToReplaceOthersIn(const std::filesystem::path& folder);
void removeEntry(const std::filesystem::path& folder);

/// Entries by key. Any number of processes may share one: an entry is checked after it has been
/// taken, so one that is damaged, half written or being removed is only a miss.
///
/// A library holds its model's weights, so only the user who made an entry can open its folder. Nor
/// is another user's entry taken, since a library is code.
class Cache {
 public:
  /// Makes the folder, or closes what is in it already to other users.
  Cache(std::filesystem::path folder, int64_t mostBytes);

  /// Puts the files of the entry for `key`, if there is one, into `to`.
  void fetch(const std::string& key, const std::filesystem::path& to) const;
  /// Takes a copy, if there is room on the disk, and then drops the entries used longest ago.
  void store(const std::string& key, const std::filesystem::path& from) const;

 private:
  void trim() const;

  std::filesystem::path folder_;
  int64_t mostBytes_;
};

}  // namespace onnx2so::driver::cli::zoo
