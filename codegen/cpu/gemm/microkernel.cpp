#include "codegen/cpu/gemm/microkernel.h"

#include <algorithm>
#include <numeric>

namespace onnx2so::codegen {

using ir::Index;
using ir::Instruction;
using loop::Value;

/// Independent accumulators that keep two FMA units with a latency of four busy.
constexpr int kInFlight = 8;
constexpr int kUnroll = 4;

Microkernel::Microkernel(loop::Builder& builder, const RegisterTile& tile, int rows, ir::DType type,
                         int period)
    : builder_(&builder),
      tile_(tile),
      type_(type),
      period_(period),
      partRows_(tile.instruction->tile.rows),
      partColumns_(tile.instruction->tile.columns != 0 ? tile.instruction->tile.columns
                                                       : tile.width),
      partsAcross_(tile.columns() / partColumns_) {
  tile_.rows = rows;
  const int parts = (rows + partRows_ - 1) / partRows_ * partsAcross_;
  sets_.resize(std::clamp(kInFlight / parts, 1, kUnroll));
  for (Set& set : sets_) {
    for (int k = 0; k < parts; ++k)
      set.emplace_back(builder.literal(type, {}, partRows_ * partColumns_));
  }
}

/// LLVM would reorder a chain of separate integer additions, and spill.
int Microkernel::unrolling() const {
  const bool addsSeparately =
      tile_.depth() > 1 && tile_.instruction->method != Instruction::Method::Fused;
  return std::lcm(addsSeparately ? static_cast<int>(sets_.size()) : kUnroll, period_);
}

void Microkernel::add(Index steps, const Operand& left, const Operand& right,
                      const BeforeIteration& beforeIteration, const Instruction* instruction) {
  const Instruction& chosen = instruction != nullptr ? *instruction : *tile_.instruction;
  const int count = unrolling();
  const Index iterations = floorDiv(steps, count), rest = mod(steps, count);
  builder_->loop(iterations, [&](Index iteration) {
    if (beforeIteration) beforeIteration(iteration * count);
    for (int u = 0; u < count; ++u)
      addStep(sets_[u % sets_.size()], iteration * count + u, left, right, chosen);
  });
  const auto last = [&](Index k) {
    addStep(sets_[0], iterations * count + k, left, right, chosen);
  };
  if (!rest.isConstant()) builder_->loop(0, rest, count, last);
  for (int64_t k = 0; k < rest.constant().value_or(0); ++k) last(k);
}

void Microkernel::addInHalves(Index steps, const Operand& left, const Operand& right) {
  const auto inHalves = [&](const Operand& operand) {
    return [&](int which, Index step) {
      return operand(which, mod(step, 2) * floorDiv(steps, 2) + floorDiv(step, 2));
    };
  };
  add(steps, inHalves(left), inHalves(right));
}

/// The right operand is loaded first and the left one a part at a time, so that nothing spills. The
/// last row is repeated to fill the last part.
void Microkernel::addStep(const Set& set, Index step, const Operand& left, const Operand& right,
                          const Instruction& instruction) const {
  const bool isPlain = instruction.isPlain();
  const auto widened = [&](Value value) { return isPlain ? cast(value, type_) : value; };
  const auto operand = [&](Value value, ir::DType type, int rows) {
    return isPlain ? value : asTile(value.type == type ? value : bitcast(value, type), rows);
  };

  std::vector<Value> columns;
  for (int v = 0; v < tile_.vectors; ++v) {
    const Value vector = splat(widened(right(v, step)), tile_.width * tile_.depth());
    for (const Value part : rowsOf(asTile(vector, tile_.width / partColumns_)))
      columns.push_back(operand(part, instruction.right, partColumns_));
  }
  auto accumulator = set.begin();
  for (int first = 0; first < tile_.rows; first += partRows_) {
    std::vector<Value> rows;
    for (int r = first; r < first + partRows_; ++r)
      rows.push_back(splat(widened(left(std::min(r, tile_.rows - 1), step)), tile_.depth()));
    const Value part =
        isPlain ? splat(rows[0], tile_.width) : operand(concat(rows), instruction.left, partRows_);
    for (const Value column : columns) {
      const Value sum = accumulator->get();
      (accumulator++)
          ->set(isPlain ? mulAdd(part, column, sum)
                        : builder_->multiply(instruction, part, column, sum));
    }
  }
}

void Microkernel::forEach(const std::function<void(int, int, Value)>& visit) const {
  for (int row = 0; row < tile_.rows; ++row) {
    for (int v = 0, part = row / partRows_ * partsAcross_; v < tile_.vectors; ++v) {
      std::vector<Value> pieces;
      for (int column = 0; column < tile_.width; column += partColumns_, ++part) {
        Value sum = sets_[0][part].get();
        for (size_t set = 1; set < sets_.size(); ++set) sum = sum + sets_[set][part].get();
        pieces.push_back(rowsOf(asTile(sum, partRows_))[row % partRows_]);
      }
      visit(row, v, concat(pieces));
    }
  }
}

}  // namespace onnx2so::codegen
