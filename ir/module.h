#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::ir {

struct Interface;
struct MemoryPlan;

/// Says why a pass did not give a node of the model a faster kind of kernel.
struct Remark {
  OriginPtr node;
  std::string text;
};

/// A program. It shares its functions and constants with its copies, so passes take it by value.
///
/// Each dimension of a parameter of `main` is a constant or one symbol. Operations bind all
/// other symbols; see "ir/symbols.h".
struct Module {
  FunctionPtr main;
  /// The model's names for the parameters and the results of `main`.
  std::vector<std::string> inputNames{};
  std::vector<std::string> outputNames{};
  /// Null if each parameter and result of `main` is an input or output tensor of the model.
  std::shared_ptr<const Interface> interface{};
  /// Null until PlanMemory has run; see "ir/kernel/memory_plan.h".
  std::shared_ptr<const MemoryPlan> memory{};
  /// FuseOps sets them.
  std::vector<Remark> remarks{};

  /// `main` and all that it calls, each once, callees first.
  std::vector<FunctionPtr> functions() const;
  /// The same program with another body, and without what was worked out for the old one.
  Module withMain(FunctionPtr function) const {
    return {std::move(function), inputNames, outputNames, interface, nullptr, remarks};
  }
};

}  // namespace onnx2so::ir
