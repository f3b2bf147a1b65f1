#include "driver/machine.h"

#include <gtest/gtest.h>

#include "driver/files.h"

namespace onnx2so::driver {
namespace {

TEST(Machine, TheLeastLimitOfTheCgroupsAboveBoundsTheMemory) {
  const TemporaryFolder root;
  const auto put = [&](const char* file, std::string_view text) {
    create_directories((root.path() / file).parent_path());
    writeFile(root.path() / file, text);
  };
  put("proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 9 kB\n");
  put("proc/self/cgroup", "4:memory:/job\n0::/pod/container\n");
  put("sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(availableMemory(root.path()), 9216);
  put("sys/fs/cgroup/pod/memory.max", "5000\n");
  EXPECT_EQ(availableMemory(root.path()), 5000);
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
  EXPECT_EQ(availableMemory(root.path()), 4000);
}

}  // namespace
}  // namespace onnx2so::driver
