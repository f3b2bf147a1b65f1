// What this process may use of its machine, also inside a container.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace onnx2so::driver {

/// The memory that new processes can have, by the kernel's estimate and the limits of the cgroups
/// that they would be in. `root` is put before /sys and /proc.
int64_t availableMemory(const std::filesystem::path& root = "/");
/// The least of the physical cores that it may run on and its cgroup's quota.
int availableCores();
/// LLVM's name for it.
std::string hostCpu();

}  // namespace onnx2so::driver
