#pragma once

#include <span>
#include <string>
#include <vector>

#include "driver/compile.h"

namespace onnx2so::driver {

/// A model in which an input chooses the precision of each layer, so that one library serves to
/// measure them all:
///
///     %y = matmul (%x, %w)     ==>     %y = if %choice[7] == 0 { matmul (%x, %w) }
///                                           else { matmul (%x, %w) precision tf32 }
class Probe {
 public:
  Probe(const ir::Module& imported, const transform::PassContext& context);

  /// The nodes that multiply floats by weights, and those that only multiply activations.
  const std::vector<std::string>& layers() const { return layers_; }
  const std::vector<std::string>& attentions() const { return attentions_; }

  /// Its first input has an I32 for each of `layers()`, which indexes `precisions`.
  ir::Module module(std::span<const ir::Precision> precisions) const;

 private:
  ir::Module folded_;
  std::vector<std::string> layers_, attentions_;
};

/// A precision is only a permission, and another CPU may use more of it than this one does. So
/// this narrows each of `options.precisionsOfNodes` for a layer to what its kernel really rounds
/// to.
void narrowToWhatIsUsed(const ir::Module& imported, CompileOptions& options);

}  // namespace onnx2so::driver
