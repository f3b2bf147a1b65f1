#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/interpreter/evaluator.h"
#include "ir/module.h"
#include "ir/target/target.h"

namespace onnx2so::transform {

/// What passes may know of the build, and the hooks that watch them.
struct PassContext {
  int level = 3;
  ir::Target target{};
  const ir::Evaluator* evaluator = &ir::referenceEvaluator();
  /// The names of optional passes to leave out.
  std::vector<std::string> disabled{};
  /// Called with each pass's name, result and time in seconds.
  std::function<void(const std::string&, const ir::Module&, double)> afterPass{};
  /// What SetPrecision allows each matmul and convolution, and those of certain nodes instead.
  ir::Precision precision = ir::Precision::F32;
  std::map<std::string, ir::Precision> precisionsOfNodes{};
  /// What CompressWeights leaves of a weight: 16, 8 or 4, or all 32.
  int weightBits = 32;
  /// The packed constants of the library's earlier and later entries, for ShareTiedWeights.
  std::vector<ir::Value> packedEarlier{}, packedLater{};
};

/// A named map from modules to modules, or a sequence of such.
class Pass {
 public:
  using Body = std::function<ir::Module(const ir::Module&, const PassContext&)>;

  Pass(std::string name, Body body) : name_(std::move(name)), body_(std::move(body)) {}

  /// Gives `module` back unchanged if the context's level is too low or it disables the pass.
  ir::Module operator()(const ir::Module& module, const PassContext& context) const;

  /// The names of the passes that this one runs, each once.
  std::vector<std::string> names() const;
  /// Those of them that can be disabled, because a library can be built without them.
  std::vector<std::string> optionalNames() const;
  /// The one of that name, made to run at any level and for any target.
  std::optional<Pass> find(std::string_view name) const;

 private:
  friend Pass sequential(std::vector<Pass> passes);
  friend Pass fromLevel(int level, Pass pass);
  friend Pass forCpu(Pass pass);
  friend Pass forGpu(Pass pass);
  friend Pass forProducts(const Pass& pass);

  void collectNames(bool onlyOptional, std::vector<std::string>& names) const;

  std::string name_;
  Body body_;
  std::vector<Pass> parts_;
  int level_ = 0;
  bool suitsCpu_ = true, suitsGpu_ = true;
};

Pass sequential(std::vector<Pass> passes);
/// Makes `pass` optional: it runs from `level` up, unless it is disabled.
Pass fromLevel(int level, Pass pass);
/// These run `pass` only if the target has no GPUs, and only if it has some.
Pass forCpu(Pass pass);
Pass forGpu(Pass pass);
/// Spares a module that has no matmul or convolution the replay that `pass`, a single one, takes.
Pass forProducts(const Pass& pass);

}  // namespace onnx2so::transform
