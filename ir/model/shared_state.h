// State that several entries of a library have. Each of those still has a parameter and a result
// for it, as for any state:
//
//     the entry          its parameter                  its result
//     continues it       the last value                 the next
//     keeps it           the value                      the parameter
//     overwrites it      is not read, and may be new    the value
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "ir/model/interface.h"

namespace onnx2so::ir {

struct SharedState {
  std::string name;
  /// The output that gives its next value, or empty if the entry keeps it.
  std::string output;
  State::Sharing sharing;

  bool isKept() const { return output.empty(); }
};

/// `module` with that state, and with the pairs of `withState` besides.
Module withSharedState(const Module& module, std::span<const SharedState> shared,
                       std::map<std::string, std::string> inputByOutput);

/// The same as a tool sees it that runs one entry alone. What the entry keeps is its first inputs
/// instead, and what it overwrites is also its first outputs.
Module withSharedStateExposed(const Module& module, std::span<const SharedState> shared,
                              std::map<std::string, std::string> inputByOutput);

}  // namespace onnx2so::ir
