#include "ir/kernel/kind.h"

#include <algorithm>

namespace onnx2so::ir {
namespace {

std::string_view nameOf(const Stage& tiled) {
  if (tiled.anchor == Anchor::Block) return "transform";
  if (tiled.anchor == Anchor::Window) return "window";
  // A convolution sums over taps and channels.
  return tiled.extents.size() > 1 ? "conv" : "matmul";
}

Classification classifyAround(const Stage& anchor, const KernelForm& form) {
  const std::optional<TiledForm> tiled = lastStageOf(form);
  if (!tiled || tiled->stage != &anchor)
    return declinedBy(nameOf(anchor), "its epilogue does not take its elements in order");
  const bool hasPrologue = form.anchors().size() > 1;
  if (anchor.anchor == Anchor::Contraction) {
    if (!tiled->weight) return declinedBy(nameOf(anchor), "it is no product of two operands");
    return {kind::Gemm{*tiled, hasPrologue}};
  }
  if (hasPrologue) return declinedBy(nameOf(anchor), "it reads a reduction");
  if (anchor.anchor == Anchor::Window) return {kind::Window{*tiled}};
  return {kind::Transform{*tiled}};
}

}  // namespace

Classification classify(const KernelForm& form) {
  if (form.serial) return {kind::Serial{}};
  if (form.stages.empty()) return {kind::Elementwise{}};
  std::vector<const Stage*> tiled = form.anchors();
  std::erase_if(tiled, [](const Stage* stage) { return !isTiled(stage->anchor); });
  if (tiled.empty()) return {kind::Rows{}};
  if (tiled.size() == 1) return classifyAround(*tiled.front(), form);
  if (tiled.front()->anchor == Anchor::Block) {
    const Decision<WinogradForm> winograd = winogradFormOf(form);
    return winograd ? Classification{*winograd} : declinedBy("conv", winograd.reason());
  }
  const Decision<AttentionForm> attention = attentionFormOf(form);
  if (!attention) return declinedBy("attention", attention.reason());
  return {kind::Attention{*attention, softmaxFormOf(form, *attention)}};
}

std::string_view nameOf(const KernelKind& kind) {
  using Name = std::string_view;
  return std::visit(Overloaded{
                        [](const kind::Elementwise&) -> Name { return "elementwise"; },
                        [](const kind::Rows&) -> Name { return "rows"; },
                        [](const kind::Serial&) -> Name { return "serial"; },
                        [](const kind::Attention&) -> Name { return "attention"; },
                        [](const kind::Winograd&) -> Name { return "conv"; },
                        [](const auto& anchored) { return nameOf(*anchored.tiled.stage); },
                    },
                    kind);
}

Classification declinedBy(std::string_view kind, const std::string& reason) {
  return {kind::Rows{}, std::string(kind) + ": " + reason};
}

}  // namespace onnx2so::ir
