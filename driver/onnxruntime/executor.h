#pragma once

#include <map>
#include <span>
#include <string>

#include "driver/onnxruntime/session.h"
#include "driver/run/executor.h"
#include "driver/verify/provenance.h"

namespace onnx2so::driver::ort {

/// A model's file in onnxruntime, with the inputs and outputs that its import options give it:
/// bound inputs are fed, state is carried from run to run, and a last position is cut out. Of the
/// module it takes only that interface. Each function throws CompileError.
class Executor final : public driver::Executor {
 public:
  /// `model` must outlive it.
  Executor(const ImportedModel& model, int threads, bool optimises);

  PortValues run(std::span<const ir::PortValue> inputs) override;
  void resetState() override { state_.clear(); }

  /// `state` is by index, and what it lacks is fresh.
  Call callWith(std::span<const ir::PortValue> inputs,
                const std::map<size_t, ir::Array>& state) const;

 private:
  ImportedModel imported_;
  std::map<std::string, ir::PortValue> bound_;
  Model model_;
  /// The indices of the state that the model's file has ports for.
  std::vector<int> modelState_;
  std::map<size_t, ir::Array> state_;
};

}  // namespace onnx2so::driver::ort
