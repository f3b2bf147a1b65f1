#include "codegen/library/linker.h"

#include <fmt/format.h>
#include <lld/Common/Driver.h>

#include <future>
#include <mutex>
#include <span>

#include "codegen/library/capture.h"
#include "codegen/library/elf_object.h"
#include "codegen/library/weights_section.h"
#include "ir/error.h"

LLD_HAS_DRIVER(elf)

namespace onnx2so::codegen {
namespace {

constexpr unsigned char kRuntimeX86[] = {
#include "runtime/x86_64.inc"
};
constexpr unsigned char kRuntimeArm[] = {
#include "runtime/aarch64.inc"
};

std::string_view runtimeObject(ir::Architecture architecture) {
  const auto text = [](std::span<const unsigned char> bytes) {
    return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  switch (architecture) {
    case ir::Architecture::X86_64: return text(kRuntimeX86);
    case ir::Architecture::AArch64: return text(kRuntimeArm);
  }
  ONNX2SO_UNREACHABLE();
}

/// A part of glibc and the functions of it that a library may call. Any other fails the link.
struct SystemLibrary {
  std::string name;
  std::vector<std::string> functions;
};

std::vector<SystemLibrary> systemLibraries() {
  // What LLVM calls where a CPU has no instruction.
  std::vector<std::string> math;
  for (const char* function :
       {"acos",   "acosh", "asin", "asinh",     "atan",  "atan2", "atanh", "ceil",      "cos",
        "cosh",   "erf",   "exp",  "exp2",      "floor", "fma",   "fmax",  "fmin",      "fmod",
        "ldexp",  "log",   "log2", "nearbyint", "pow",   "rint",  "round", "roundeven", "sin",
        "sincos", "sinh",  "sqrt", "tan",       "tanh",  "trunc"}) {
    math.insert(math.end(), {function, fmt::format("{}f", function)});
  }
  return {
      {"libm.so.6", math},
      // Before glibc 2.34 these were not in libc.
      {"libpthread.so.0", {"pthread_create", "pthread_join", "pthread_sigmask"}},
      {"libdl.so.2", {"dladdr1", "dlinfo", "dlopen", "dlsym"}},
      {"libc.so.6",
       {"clock_gettime", "close", "free", "getauxval", "getpid", "lseek", "madvise", "memcpy",
        "memmove", "memset", "mmap", "munmap", "open", "openat", "posix_memalign", "read",
        "sched_yield", "sigfillset", "syscall"}},
  };
}

/// Code reaches the data beside it by 32-bit offsets, so the weights, of any size, go after both.
/// With nothing writable, the padding of the relocated data is what LLD puts last. The runtime has
/// a few variables for a GPU, and for a file of weights.
std::string weightsLastScript(bool hasVariables) {
  return fmt::format(R"(SECTIONS {{
  {0} ALIGN(64) + CONSTANT(MAXPAGESIZE) : {{ *({0}) }}
}} INSERT AFTER {1};
)",
                     kWeightsSection, hasVariables ? ".bss" : ".relro_padding");
}

void runLld(const std::vector<std::string>& arguments) {
  std::vector<const char*> argv;
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);

  // LLD keeps some of its state in globals, and frees some only when the thread that made it ends.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const auto link = [&] {
    return lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}});
  };
  if (std::async(std::launch::async, link).get().retCode != 0)
    throw InternalError("the link failed: " + messages);
}

}  // namespace

std::string linkLibrary(const std::vector<std::string>& objects, ir::Architecture architecture,
                        const std::vector<std::string>& entryNames, bool hasVariables,
                        const Staging& staging) {
  std::vector<std::string> arguments = {
      "ld.lld",
      "-shared",
      "--threads=1",
      "--script=" + staging.write("weights.ld", weightsLastScript(hasVariables)),
      "--no-undefined",
      "--as-needed",
      "--gc-sections",
      "--icf=safe",
      "--hash-style=gnu",
      "-O2",
      "--eh-frame-hdr",
      "--fatal-warnings",
      // Nothing is bound during a run, and all that is not code ends up read-only.
      "-znow",
      staging.write("runtime.o", runtimeObject(architecture)),
  };
  for (int k = 0; const std::string& name : entryNames)
    arguments.push_back(fmt::format("--defsym={}_entry=onnx2so_entry{}", name, k++));
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  for (const SystemLibrary& library : systemLibraries()) {
    arguments.push_back(
        staging.write(library.name, stubLibrary(library.name, library.functions, architecture)));
  }
  // LLD would map a regular file, and abort if it could not write one by other means.
  return captureOutput([&](const std::string& path) {
    arguments.push_back("--output=" + path);
    runLld(arguments);
  });
}

}  // namespace onnx2so::codegen
