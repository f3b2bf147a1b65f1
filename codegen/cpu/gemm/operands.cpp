#include "codegen/cpu/gemm/operands.h"

#include <algorithm>
#include <utility>

#include "ir/expr/substitution.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// A narrow integer, or a load of a 16-bit float, if `factor` only widens one.
Scalar beforeWidening(Scalar factor) {
  if (!factor.is(Arithmetic::Cast)) return factor;
  const Scalar narrow = factor.argument(0);
  const DType type = narrow.type();
  const bool isInteger = type == DType::I8 || type == DType::U8 || type == DType::I16;
  const bool isHalf = isFloat(type) && byteSize(type) == 2 && narrow.kind() == Scalar::Kind::Load;
  return factor.type() == (isInteger ? DType::I32 : DType::F32) && (isInteger || isHalf) ? narrow
                                                                                         : factor;
}

/// Gives nothing unless the layout cuts `column` into panels, each of which lies in one piece. If
/// it interleaves steps, as for the instruction of another CPU, those must be `depth`.
std::optional<Index> elementsPerColumn(const Layout& layout, Scalar load, Index column, int depth) {
  const Point stored = at(layout.subscripts, load.subscripts());
  const auto panel = std::ranges::find(stored, floorDiv(column, Target::kPanelWidth));
  for (auto place = panel - stored.begin() + 1; place < std::ssize(stored); ++place) {
    if (stored[place] != mod(column, Target::kPanelWidth) ||
        layout.extents[place] != Target::kPanelWidth) {
      continue;
    }
    if (place + 1 < std::ssize(stored) && layout.extents.back() != depth) break;
    const auto within = std::span(layout.extents).subspan(panel - stored.begin() + 1);
    return floorDiv(product(within), Target::kPanelWidth);
  }
  return std::nullopt;
}

std::vector<Operands::Panels> panelsOf(const KernelForm& form, Scalar weight, Index column,
                                       int depth) {
  std::vector<Operands::Panels> panels;
  for (const Scalar load : loadsOf(weight)) {
    if (const auto size =
            elementsPerColumn(form.buffers[load.operand()].layout, load, column, depth)) {
      panels.push_back({load, *size});
    } else if (load.dependsOn(column)) {
      return {};
    }
  }
  return panels;
}

}  // namespace

Operands operandsOf(const KernelForm& form, const Stage& stage, Scalar left, Scalar right,
                    const Target& target) {
  const Index column = axesOf(stage.type.shape)[stage.columnAxis];
  const auto scaled = scaledWeightsOf(right, axesOf(stage.extents, stage.type.rank()), column,
                                      stage.precision, target);
  if (scaled && !left.dependsOn(column)) {
    const int depth = scaled->instruction->tile.depth;
    const std::vector<Operands::Panels> panels = panelsOf(form, right, column, depth);
    if (!panels.empty() && form.buffers[scaled->words.operand()].layout.extents.back() == depth)
      return {left, right, scaled->instruction, nullptr, panels, scaled};
  }
  if (const auto stored = bfloat16Of(right, stage.precision); stored && !left.dependsOn(column)) {
    const Instruction* halves = instructionForBfloat16(target, stage.extents.back(), false);
    const Scalar bits = Scalar::load(stored->operand(), DType::U16, stored->subscripts());
    if (halves != nullptr &&
        form.buffers[bits.operand()].layout.extents.back() == halves->tile.depth) {
      const std::vector<Operands::Panels> panels = panelsOf(form, bits, column, halves->tile.depth);
      if (!panels.empty()) return {left, bits, halves, nullptr, panels, {}, /*isStaged=*/true};
    }
  }
  Scalar input = beforeWidening(left), weight = beforeWidening(right);
  Multiplication wanted{input.type(), weight.type(), stage.type.element, stage.extents.back(),
                        stage.precision};
  const Instruction *instruction = &target.instructionFor(wanted), *saturating = nullptr;
  if (instruction->method == Instruction::Method::Saturating) {
    // This depth is too short for a check.
    wanted.depth = instruction->tile.depth;
    saturating = std::exchange(instruction, &target.instructionFor(wanted));
  }
  if (isFloat(stage.type.element) && instruction->isPlain()) {
    std::tie(input, weight) = std::tie(left, right);
    wanted.left = wanted.right = stage.type.element;
    instruction = &target.instructionFor(wanted);
  } else if (isFloat(stage.type.element)) {
    for (Scalar* load : {&input, &weight})
      *load = Scalar::load(load->operand(), DType::U16, load->subscripts());
  }
  return {input, weight, instruction, saturating,
          panelsOf(form, weight, column, instruction->tile.depth)};
}

std::optional<Operands> onTileUnit(Operands operands, const Stage& stage, const Target& target) {
  const Instruction& usual = *operands.instruction;
  const Instruction& tiled = target.instructionFor(
      {usual.left, usual.right, usual.sum, stage.extents.back(), stage.precision, false, true});
  if (tiled.method != Instruction::Method::Tiled || tiled.tile.depth != usual.tile.depth ||
      operands.scaled || operands.panels.empty() || operands.weight.kind() != Scalar::Kind::Load ||
      !product(stage.extents).isConstant() ||
      operands.input.dependsOn(axesOf(stage.type.shape)[stage.columnAxis]))
    return std::nullopt;
  // Two operands that are stored as bfloat16 are given as their bits, which staging would round.
  if (isFloat(usual.sum) && !operands.isStaged) return std::nullopt;
  operands.instruction = &tiled;
  operands.saturating = nullptr;
  operands.isStaged = true;
  return operands;
}

GemmAxes::GemmAxes(const Stage& stage, Scalar weight) : stage_(&stage) {
  const Point all = axesOf(stage.type.shape);
  for (const int axis : stage.type.storageOrder()) {
    if (axis != stage.columnAxis) (weight.dependsOn(all[axis]) ? batch_ : rows_).push_back(axis);
  }
}

Shape GemmAxes::extentsOf(const std::vector<int>& axes) const {
  Shape extents;
  for (const int axis : axes) extents.push_back(stage_->type.shape[axis]);
  return extents;
}

Point GemmAxes::pointAt(const Point& batch, Index row, Index column, const Point& taps,
                        Index k) const {
  Point point(stage_->type.rank());
  const Point place = delinearize(row, rows());
  for (size_t n = 0; n < rows_.size(); ++n) point[rows_[n]] = place[n];
  for (size_t n = 0; n < batch_.size(); ++n) point[batch_[n]] = batch[n];
  point[stage_->columnAxis] = column;
  point.insert(point.end(), taps.begin(), taps.end());
  point.resize(stage_->type.rank() + stage_->extents.size() - 1);
  point.push_back(k);
  return point;
}

}  // namespace onnx2so::codegen
