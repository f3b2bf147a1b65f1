#include "codegen/library/capture.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <future>
#include <system_error>

namespace onnx2so::codegen {

std::string captureOutput(const std::function<void(const std::string& path)>& writer) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const llvm::scope_exit closing([&] {
    for (const int end : ends) close(end);
  });
  // This does not wait for the pipe to be closed, since a child of another thread may hold it open.
  std::atomic<bool> isWritten = false;
  std::future<std::string> reader = std::async(std::launch::async, [&] {
    std::string output, block(size_t{1} << 16, '\0');
    for (bool isLast = false; !isLast;) {
      isLast = isWritten;
      pollfd readable{.fd = ends[0], .events = POLLIN};
      poll(&readable, 1, isLast ? 0 : 1);
      for (ssize_t size = 0; (size = read(ends[0], block.data(), block.size())) > 0;)
        output.append(block, 0, size);
    }
    return output;
  });
  {
    const llvm::scope_exit ending([&] { isWritten = true; });
    writer("/proc/self/fd/" + std::to_string(ends[1]));
  }
  return reader.get();
}

}  // namespace onnx2so::codegen
