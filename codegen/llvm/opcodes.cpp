#include "codegen/llvm/opcodes.h"

#include <llvm/ADT/BitVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCDisassembler/MCDisassembler.h>
#include <llvm/MC/MCInst.h>
#include <llvm/MC/MCInstrInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Target/TargetMachine.h>

#include "codegen/llvm/cpu.h"
#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

/// Neither architecture's code has data among its instructions.
void markOpcodes(llvm::ArrayRef<uint8_t> code, const llvm::MCDisassembler& disassembler,
                 llvm::BitVector& found) {
  for (uint64_t size = 0; !code.empty(); code = code.drop_front(size)) {
    llvm::MCInst instruction;
    const auto status = disassembler.getInstruction(instruction, size, code, 0, llvm::nulls());
    ONNX2SO_CHECK(status != llvm::MCDisassembler::Fail);
    found.set(instruction.getOpcode());
  }
}

}  // namespace

std::vector<std::string> opcodesIn(std::span<const std::string> objects, const ir::Target& target) {
  const std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(target);
  const llvm::MCSubtargetInfo& cpu = *machine->getMCSubtargetInfo();
  llvm::MCContext context(machine->getTargetTriple(), machine->getMCAsmInfo(),
                          machine->getMCRegisterInfo(), &cpu);
  const std::unique_ptr<llvm::MCDisassembler> disassembler(
      machine->getTarget().createMCDisassembler(cpu, context));
  const llvm::MCInstrInfo& instructions = *machine->getMCInstrInfo();

  llvm::BitVector found(instructions.getNumOpcodes());
  for (const std::string& bytes : objects) {
    const auto object = llvm::cantFail(llvm::object::ObjectFile::createObjectFile({bytes, ""}));
    for (const llvm::object::SectionRef& section : object->sections()) {
      if (!section.isText()) continue;
      markOpcodes(llvm::arrayRefFromStringRef(llvm::cantFail(section.getContents())), *disassembler,
                  found);
    }
  }
  std::vector<std::string> names;
  for (const unsigned opcode : found.set_bits()) names.emplace_back(instructions.getName(opcode));
  return names;
}

}  // namespace onnx2so::codegen
