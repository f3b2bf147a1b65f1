#include "codegen/library/staging.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <utility>

#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

namespace fs = std::filesystem;

std::string lastError() { return std::generic_category().message(errno); }

constexpr std::string_view kFolderPrefix = ".onnx2so-";

/// Opens and locks a folder, for as long as the descriptor is open. Gives -1 if that fails.
int lockFolder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  close(descriptor);
  return -1;
}

/// Removes what killed compilers have left. A folder that was only just made may not be locked yet.
void removeAbandoned(const fs::path& parent) {
  const auto longAgo = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code error;
  for (fs::directory_iterator entry(parent, error); entry != end(entry); entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kFolderPrefix) || name.size() != kFolderPrefix.size() + 6) continue;
    const int lock = entry->last_write_time(error) < longAgo ? lockFolder(entry->path()) : -1;
    if (lock < 0) continue;
    fs::remove_all(entry->path(), error);
    close(lock);
  }
}

}  // namespace

Staging::Staging(fs::path output) : output_(std::move(output)) {
  // Renaming would also replace a device, such as /dev/null.
  std::error_code absent;
  if (fs::exists(output_, absent) && !fs::is_regular_file(output_, absent))
    fail("it is not a regular file");
  // An absolute path cannot be taken for an option of the linker.
  std::string pattern =
      fs::absolute(output_).replace_filename(fmt::format("{}XXXXXX", kFolderPrefix));
  if (mkdtemp(pattern.data()) == nullptr) fail(lastError());
  folder_ = pattern;
  lock_ = lockFolder(folder_);
  removeAbandoned(folder_.parent_path());
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  if (lock_ >= 0) close(lock_);
}

std::string Staging::write(std::string_view name, std::string_view contents) const {
  return write(name, [&](std::ostream& out) { out << contents; });
}

std::string Staging::write(std::string_view name,
                           const std::function<void(std::ostream&)>& writer) const {
  std::ofstream out(pathOf(name), std::ios::binary);
  writer(out);
  out.close();
  if (!out) fail(lastError());
  return pathOf(name);
}

void Staging::publish(std::vector<Move> moves) const {
  // Only a new name needs room in its folder, and only a new name can be taken back.
  std::error_code error, ignored;
  const auto isNew = [&](const Move& move) { return !fs::exists(move.destination, ignored); };
  const auto firstOld = std::ranges::stable_partition(moves, isNew).begin();
  for (auto move = moves.begin(); move != moves.end(); ++move) {
    fs::rename(move->file, move->destination, error);
    if (!error) continue;
    for (const Move& made : std::ranges::subrange(moves.begin(), std::min(move, firstOld)))
      fs::remove(made.destination, ignored);
    fail(error.message());
  }
}

void Staging::fail(std::string_view cause) const {
  throw CompileError(fmt::format("cannot write '{}': {}", output_.string(), cause));
}

}  // namespace onnx2so::codegen
