#pragma once

#include <memory>
#include <string>

#include "ir/target/target.h"

namespace llvm {
class TargetMachine;
}

namespace onnx2so::codegen {

/// That of the LLVM that is loaded, which an update of the system may change.
std::string llvmVersion();

ir::Architecture hostArchitecture();

/// Describes the CPU that LLVM calls `name`. "native" is the host's, or the baseline of another
/// architecture. Throws CompileError for an unknown name.
ir::Target targetForCpu(ir::Architecture architecture, const std::string& name);

/// The rows of the architecture's table that the CPU really has, whatever `target` lists.
std::vector<const ir::Instruction*> nativeInstructions(const ir::Target& target);

/// `features` is as in "+avx2,+fma".
bool hasFeatures(const ir::Target& target, const char* features);

/// A code generator for position-independent code. One may serve only one thread at a time.
std::unique_ptr<llvm::TargetMachine> createTargetMachine(const ir::Target& target);

}  // namespace onnx2so::codegen
