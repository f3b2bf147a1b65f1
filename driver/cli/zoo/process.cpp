#include "driver/cli/zoo/process.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace onnx2so::driver::cli::zoo {
namespace {

using Clock = std::chrono::steady_clock;

int checked(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

/// A file in memory that takes what a child writes.
class Capture {
 public:
  Capture() = default;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { close(descriptor_); }

  bool replace(int stream) const { return dup2(descriptor_, stream) >= 0; }

  std::string text() const {
    std::string all(std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0), '\0');
    all.resize(std::max<ssize_t>(pread(descriptor_, all.data(), all.size(), 0), 0));
    return all;
  }

 private:
  int descriptor_ = checked(memfd_create("output", MFD_CLOEXEC), "cannot capture output");
};

}  // namespace

Finished runSelf(const std::vector<std::string>& words, const std::filesystem::path& folder,
                 const ProcessLimits& limits) {
  std::vector<const char*> argv{"onnx2so"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  const Capture output, errors;
  const Clock::time_point start = Clock::now();
  const auto seconds = std::max<int64_t>(
      std::chrono::ceil<std::chrono::seconds>(limits.deadline - start).count(), 1);
  const rlimit heap{static_cast<rlim_t>(limits.bytes), static_cast<rlim_t>(limits.bytes)}, noCore{};

  const pid_t child = checked(fork(), "cannot start a process");
  if (child == 0) {
    // Other threads may hold locks, so this makes only system calls. An alarm outlasts exec.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_DATA, &heap);
    setrlimit(RLIMIT_CORE, &noCore);
    alarm(seconds);
    if (output.replace(STDOUT_FILENO) && errors.replace(STDERR_FILENO) &&
        chdir(folder.c_str()) == 0) {
      execv("/proc/self/exe", const_cast<char**>(argv.data()));
    }
    _exit(127);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
          .signal = signal,
          .timedOut = signal == SIGALRM,
          .output = output.text(),
          .errors = errors.text(),
          .seconds = std::chrono::duration<double>(Clock::now() - start).count()};
}

}  // namespace onnx2so::driver::cli::zoo
