#include "codegen/llvm/kernel_emitter.h"

#include <llvm/IR/Module.h>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/index_emitter.h"
#include "codegen/llvm/multiply_emitter.h"
#include "ir/error.h"

namespace onnx2so::codegen {
namespace {

using ir::DType;
using llvm::BasicBlock;
using llvm::Value;

llvm::Function* declareKernel(const std::string& name, const ir::Target& target,
                              llvm::Module& module) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Type *pointer = b.getPtrTy(), *index = b.getInt64Ty();
  auto* type = llvm::FunctionType::get(b.getInt32Ty(),
                                       {pointer, pointer, pointer, index, index, index}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setVisibility(llvm::Function::HiddenVisibility);
  function->setDoesNotThrow();
  function->addFnAttr("min-legal-vector-width", std::to_string(8 * target.vectors.bytes));
  function->addFnAttr("no-builtins");
  return function;
}

class KernelEmitter {
 public:
  KernelEmitter(const loop::Program& program, std::span<const ir::Index> symbols,
                const ir::Target& target, llvm::Function& function)
      : target_(target),
        function_(function),
        b_(newBlock()),
        indices_(b_),
        registers_(program.registerCount) {
    for (int k = 0; k < program.bufferCount; ++k)
      indices_.bindPointer(k, item(0, b_.getPtrTy(), k));
    int place = 0;
    for (const ir::Index symbol : symbols) {
      indices_.bindVariable(symbol, item(1, b_.getInt64Ty(), place++));
    }
    indices_.bindVariable(program.phase, item(1, b_.getInt64Ty(), place));
    indices_.bindPointer(program.bufferCount + 1, item(0, b_.getPtrTy(), program.bufferCount));
    indices_.bindPointer(program.bufferCount, function.getArg(2));
    indices_.bindVariable(program.firstTask, function.getArg(3));
    indices_.bindVariable(program.endTask, function.getArg(4));
    indices_.bindVariable(program.isResumed, function.getArg(5));
  }

  void emitBody(const loop::Block& body) {
    emit(body);
    b_.CreateRet(b_.getInt32(0));
  }

  void operator()(const loop::Literal& s) {
    llvm::Type* type = typeOf(s.result);
    registers_[s.result.id] =
        isFloat(s.result.type)
            ? llvm::ConstantFP::get(type, s.value.real())
            : llvm::ConstantInt::get(type, s.value.bits, isSigned(s.result.type));
  }

  void operator()(const loop::IndexValue& s) {
    registers_[s.result.id] = indices_.valueOf(s.value);
  }

  void operator()(const loop::Bind& s) { indices_.bindVariable(s.variable, valueOf(s.value)); }

  void operator()(const loop::Compute& s) {
    llvm::SmallVector<Value*> operands;
    for (const loop::Register& operand : s.operands) operands.push_back(valueOf(operand));
    Value*& result = registers_[s.result.id];
    result = s.op == decltype(s.op)(loop::Primitive::PairProducts)
                 ? multiplies().pairProducts(operands[0], operands[1])
                 : emitCompute(b_, target_, s, operands);
  }

  void operator()(const loop::Multiply& s) {
    registers_[s.result.id] =
        multiplies().emit(s, valueOf(s.left), valueOf(s.right), valueOf(s.sum));
  }

  const MultiplyEmitter& multiplies() {
    return multiplies_ ? *multiplies_ : multiplies_.emplace(b_, target_);
  }

  void operator()(const loop::Declare& s) {
    BasicBlock& entry = function_.getEntryBlock();
    registers_[s.variable.id] =
        llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(typeOf(s.variable));
  }

  void operator()(const loop::Assign& s) { b_.CreateStore(valueOf(s.value), valueOf(s.variable)); }

  void operator()(const loop::Load& s) {
    Value* pointer = indices_.pointerTo(s.address);
    Value* stored = b_.CreateAlignedLoad(storedTypeOf(s.result), pointer, llvm::Align(1));
    registers_[s.result.id] = s.result.type == DType::Bool ? b_.CreateIsNotNull(stored) : stored;
  }

  void operator()(const loop::Store& s) {
    Value* stored = valueOf(s.value);
    if (s.value.type == DType::Bool) stored = b_.CreateZExt(stored, storedTypeOf(s.value));
    b_.CreateAlignedStore(stored, indices_.pointerTo(s.address), llvm::Align(1));
  }

  void operator()(const loop::Prefetch& s) {
    Value* pointer = indices_.pointerTo(s.address);
    Value *forReading = b_.getInt32(0), *asData = b_.getInt32(1);
    Value* locality = b_.getInt32(s.cache == loop::Prefetch::Into::L1 ? 3 : 2);
    b_.CreateIntrinsic(b_.getVoidTy(), llvm::Intrinsic::prefetch,
                       {pointer, forReading, locality, asData});
  }

  void operator()(const loop::ChoosePointer& s) {
    Value *ifTrue = indices_.pointerTo(s.ifTrue), *ifFalse = indices_.pointerTo(s.ifFalse);
    indices_.bindPointer(s.result, b_.CreateSelect(valueOf(s.condition), ifTrue, ifFalse));
  }

  void operator()(const loop::SameAddress& s) {
    Value* first = indices_.pointerTo(s.first);
    registers_[s.result.id] = b_.CreateICmpEQ(first, indices_.pointerTo(s.second));
  }

  /// The test is at the bottom, where it costs least.
  void operator()(const loop::For& s) {
    Value *begin = indices_.valueOf(s.begin), *end = indices_.valueOf(s.end);
    BasicBlock *before = b_.GetInsertBlock(), *top = newBlock(), *after = newBlock();
    indices_.enter(b_.CreateCondBr(b_.CreateICmpSLT(begin, end), top, after));
    b_.SetInsertPoint(top);
    llvm::PHINode* counter = b_.CreatePHI(b_.getInt64Ty(), 2);
    indices_.bindVariable(s.variable, counter);
    emit(s.body);
    Value* next = b_.CreateNSWAdd(counter, b_.getInt64(1));
    counter->addIncoming(begin, before);
    counter->addIncoming(next, b_.GetInsertBlock());
    b_.CreateCondBr(b_.CreateICmpNE(next, end), top, after);
    indices_.leave();
    b_.SetInsertPoint(after);
  }

  void operator()(const loop::While& s) {
    BasicBlock *test = newBlock(), *body = newBlock(), *after = newBlock();
    indices_.enter(b_.CreateBr(test));
    b_.SetInsertPoint(test);
    emit(s.test);
    b_.CreateCondBr(valueOf(s.condition), body, after);
    b_.SetInsertPoint(body);
    emit(s.body);
    b_.CreateBr(test);
    indices_.leave();
    b_.SetInsertPoint(after);
  }

  void operator()(const loop::If& s) {
    BasicBlock *ifTrue = newBlock(), *ifFalse = newBlock(), *after = newBlock();
    llvm::Instruction* fork = b_.CreateCondBr(valueOf(s.condition), ifTrue, ifFalse);
    for (const auto& [start, block] : {std::pair(ifTrue, &s.ifTrue), {ifFalse, &s.ifFalse}}) {
      indices_.enter(fork);
      b_.SetInsertPoint(start);
      emit(*block);
      b_.CreateBr(after);
      indices_.leave();
    }
    b_.SetInsertPoint(after);
  }

  void operator()(const loop::Fail& /*fail*/) {
    b_.CreateRet(b_.getInt32(1));
    b_.SetInsertPoint(newBlock());
  }

  /// Here it is memmove, or one of LLVM's that gives nothing, whose pointers may stand among its
  /// operands.
  void operator()(const loop::Intrinsic& s) {
    if (s.name == "memmove") {
      Value* to = indices_.pointerTo(s.addresses[0]);
      b_.CreateMemMove(to, {}, indices_.pointerTo(s.addresses[1]), {}, valueOf(s.operands[0]));
      return;
    }
    const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(s.name);
    ONNX2SO_CHECK(id != llvm::Intrinsic::not_intrinsic);
    llvm::SmallVector<Value*> arguments;
    auto address = s.addresses.begin();
    auto operand = s.operands.begin();
    for (const llvm::Type* type : llvm::Intrinsic::getType(b_.getContext(), id)->params())
      arguments.push_back(type->isPointerTy() ? indices_.pointerTo(*address++)
                                              : valueOf(*operand++));
    b_.CreateIntrinsic(b_.getVoidTy(), id, arguments);
  }

 private:
  void emit(const loop::Block& block) {
    for (const loop::Statement& statement : block) std::visit(*this, statement.kind);
  }

  BasicBlock* newBlock() { return BasicBlock::Create(function_.getContext(), "", &function_); }

  /// Element `place` of the array that is argument `argument`.
  Value* item(int argument, llvm::Type* type, int place) {
    return b_.CreateLoad(type, b_.CreateConstGEP1_64(type, function_.getArg(argument), place));
  }

  Value* valueOf(const loop::Register& value) const { return registers_[value.id]; }

  llvm::Type* typeOf(const loop::Register& value) const {
    return llvmTypeOf(b_.getContext(), value.type, value.lanes);
  }

  llvm::Type* storedTypeOf(const loop::Register& value) const {
    return typeOf({value.id, value.type == DType::Bool ? DType::U8 : value.type, value.lanes});
  }

  const ir::Target& target_;
  llvm::Function& function_;
  llvm::IRBuilder<> b_;
  IndexEmitter indices_;
  std::optional<MultiplyEmitter> multiplies_;
  std::vector<Value*> registers_;
};

}  // namespace

void emitKernel(const loop::Program& program, const std::string& name,
                std::span<const ir::Index> symbols, const ir::Target& target,
                llvm::Module& module) {
  KernelEmitter(program, symbols, target, *declareKernel(name, target, module))
      .emitBody(program.body);
}

}  // namespace onnx2so::codegen
