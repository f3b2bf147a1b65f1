#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ir/interpreter/evaluator.h"
#include "ir/target/target.h"

namespace onnx2so::codegen {

/// Makes each operation a kernel of its own, has the compile engine compile that for this machine,
/// and runs it on the calling thread. Equal operations on equal shapes are compiled once.
///
/// Views and small operations go to the reference evaluator, which is done with them before LLVM
/// would be. So does an operation whose kernel meets a bad index, for the error's wording. Unlike
/// the reference, a kernel sums floats in their own type and trusts loads that are not checked.
///
/// It may serve only one thread at a time.
class JitEvaluator final : public ir::Evaluator {
 public:
  /// About a millisecond in the reference evaluator. Compiling takes longer, but layers repeat.
  static constexpr int64_t kLeastSteps = int64_t{1} << 17;

  /// An operation is small if it evaluates its body fewer than `leastSteps` times.
  explicit JitEvaluator(int64_t leastSteps = kLeastSteps);
  /// Runs all kernels but the serial ones on the first GPU, with copies there and back for each.
  /// Throws CompileError if there is no GPU or no toolkit.
  explicit JitEvaluator(ir::Precision onGpu, int64_t leastSteps = kLeastSteps);
  ~JitEvaluator() override;
  JitEvaluator(const JitEvaluator&) = delete;
  JitEvaluator& operator=(const JitEvaluator&) = delete;

  ir::Array evaluate(const ir::Definition& definition, const ir::Shape& shape,
                     std::span<const ir::Array> inputs) const override;
  ir::Array evaluateNamed(const ir::Attributes& operation, const ir::Definition& definition,
                          const ir::Shape& shape, std::span<const ir::Array> inputs) const override;
  std::vector<ir::Array> evaluateSerial(const ir::Serial& serial,
                                        std::span<const ir::Array> inputs) const override;

  /// How many kernels it has compiled.
  size_t kernelCount() const;

 private:
  class Kernels;

  int64_t leastSteps_;
  ir::Precision precision_ = ir::Precision::F32;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace onnx2so::codegen
