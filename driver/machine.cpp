#include "driver/machine.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <regex>

#include "codegen/llvm/cpu.h"
#include "runtime/thread_count.h"

namespace onnx2so::driver {

namespace fs = std::filesystem;

int64_t availableMemory(const fs::path& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream table(root / "proc/meminfo");
  for (std::string word; table >> word;) {
    if (int64_t kilobytes = 0; word == "MemAvailable:" && table >> kilobytes)
      bytes = kilobytes * 1024;
  }
  // A line is "id:controllers:path", and version 2 lists no controllers.
  const std::regex ofMemory(R"(\d+:(memory)?:(/.*))");
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::smatch parts;
    if (!std::regex_match(line, parts, ofMemory)) continue;
    fs::path group = root / "sys/fs/cgroup" / parts.str(1);
    for (const fs::path& step : fs::path("." + parts.str(2))) {
      group /= step;
      const char* file = parts[1].matched ? "memory.limit_in_bytes" : "memory.max";
      if (int64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int availableCores() { return runtime::defaultThreadCount(runtime::os::affinity()); }

std::string hostCpu() { return codegen::targetForCpu(codegen::hostArchitecture(), "native").cpu; }

}  // namespace onnx2so::driver
