// What an outside back end can run, as data. A pattern is one operation and an epilogue:
//
//     conv -> + bias -> + residual -+-> sigmoid -+-> mul
//                                   +------------+
//     anchor    link       link                 link
//
// A link is a run of elementwise maps whose inner values nothing else needs. Its maps are inlined
// into one formula, so a pattern does not depend on how many operators a model spends on it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/operation.h"

namespace onnx2so::ir {

struct Link {
  /// In the axes of the anchor's result.
  Scalar formula;
  /// What the loads in `formula` read. The first is the value that the link continues.
  std::vector<Value> inputs;

  /// The load of that value.
  Scalar subject() const;
};

struct Match {
  /// The pattern's name, with the word of each step that was taken: "dnnl.conv2d_bias_relu".
  std::string name;
  /// The anchor, and then the maps of the links, in order. Only the last is needed outside.
  std::vector<Value> operations;
  /// For each step of the pattern, the link that it took, if it took one.
  std::vector<std::optional<Link>> links{};
  /// The place of its pattern among those that were looked for.
  size_t pattern = 0;

  const Operation& anchor() const { return *operations.front(); }
};

struct Pattern {
  /// Gives a word for a link that it takes, and otherwise nothing.
  using Step = std::function<std::optional<std::string>(const Operation& anchor, const Link&)>;

  /// The back end's name, a dot, and a word.
  std::string name;
  /// It may accept only operations that have a definition.
  std::function<bool(const Operation&)> isAnchor;
  /// Each in turn takes the longest link that it can, or is skipped.
  std::vector<Step> steps{};
  /// Says why the back end cannot run a match, in words for the user, or else gives nothing.
  std::function<std::optional<std::string>(const Match&)> decline{};
  /// The type that the back end needs all of the anchor's operands to have. They are converted
  /// before the final matches are found, so a conversion may end the epilogue of another match.
  std::function<DType(const Operation& anchor)> operandType{};
  /// Whether the back end works on the GPU, on tensors in its memory.
  bool onGpu = false;
};

struct Matches {
  /// In the order of their anchors. No operation is in two.
  std::vector<Match> taken;
  /// By anchor, the reason of the first pattern that declined it, if none took it.
  std::unordered_map<Value, std::string> declined;
};

/// An anchor goes to the first pattern that takes it. Where two epilogues meet, as in a residual
/// block, the later anchor gets what they share. Nested regions are not searched.
Matches findMatches(const Region& region, std::span<const Pattern> patterns);

/// The back end in the name of a pattern or a match.
std::string backendOf(const std::string& composite);

}  // namespace onnx2so::ir
