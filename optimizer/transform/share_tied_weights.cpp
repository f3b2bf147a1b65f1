#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "ir/expr/substitution.h"
#include "ir/rewrite/rewriter.h"
#include "optimizer/passes.h"
#include "optimizer/transform/small_integers.h"

namespace onnx2so::transform {
namespace {

using namespace ir;

/// How many maps may lie between a table and a gather.
constexpr int kMaxDecodingSteps = 4;
/// A matmul is slower for turning its weights, so it keeps a copy of smaller ones.
constexpr int64_t kFewestElementsToTurn = int64_t{1} << 16;

/// A packed constant that has the elements of a table.
struct Twin {
  Value packed;
  bool isTransposed;
};

bool isByte(DType type) { return type == DType::I8 || type == DType::U8; }

/// An integer product may want its weights with the other signedness, and then has them 128 apart.
Scalar withSignedness(Scalar code, DType type) {
  if (code.type() == type) return code;
  const Scalar shift = Scalar::integer(DType::I16, type == DType::U8 ? 128 : -128);
  return cast(cast(code, DType::I16) + shift, type);
}

/// Compares bits, a strip of rows at a time so that both sides are read by whole cache lines.
bool hasElementsOf(const Twin& twin, const Array& table) {
  constexpr int64_t kStrip = 64;
  const Array& other = twin.packed->as<Constant>()->value;
  const int64_t rows = table.dims()[0], columns = table.dims()[1], size = byteSize(table.element());
  const bool isShifted = table.element() != other.element();
  if (isShifted && !(isByte(table.element()) && isByte(other.element()))) return false;
  if (other.dims() != (twin.isTransposed ? std::vector{columns, rows} : table.dims())) return false;
  if (!isShifted && !twin.isTransposed) return other == table;
  const auto areEqual = [&](int64_t i, int64_t j) {
    const std::byte* a = &table.bytes()[(i * columns + j) * size];
    const std::byte* b =
        &other.bytes()[(twin.isTransposed ? j * rows + i : i * columns + j) * size];
    return isShifted ? (*a ^ *b) == std::byte{0x80} : std::memcmp(a, b, size) == 0;
  };
  for (int64_t strip = 0; strip < rows; strip += kStrip) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = strip; i < std::min(strip + kStrip, rows); ++i) {
        if (!areEqual(i, j)) return false;
      }
    }
  }
  return true;
}

bool isConstantMatrix(const Operation& op) {
  return op.is<Constant>() && op.tensorType().rank() == 2;
}

/// Whether `map` only picks elements of an operand, at places that depend on data.
bool gathersFrom(const Map& map, int operand) {
  return std::ranges::all_of(loadsOf(map.body), [&](Scalar load) {
    return load.operand() != operand || std::ranges::any_of(load.subscripts(), &Index::readsData);
  });
}

class Sharer {
 public:
  Sharer(const Function& function, const PassContext& context)
      : evaluator_(*context.evaluator), packed_(context.packedEarlier) {
    forEachOperation(function.body, [&](const Operation& op) {
      if (isConstantMatrix(op) && !op.tensorType().layout.isRowMajor()) packed_.push_back(&op);
      for (int k = 0; op.is<Map>() && k < std::ssize(op.operands); ++k) {
        if (gathersFrom(*op.as<Map>(), k)) noteGatheredFrom(op.operands[k]);
      }
    });
    packed_.insert(packed_.end(), context.packedLater.begin(), context.packedLater.end());
  }

  Value operator()(Rewriter& rewriter, const Operation& op) {
    if (op.is<Matmul>()) return multiplyByTwin(rewriter, op);
    const auto* map = op.as<Map>();
    if (map == nullptr) return nullptr;
    std::vector<int> tables;
    for (int k = 0; k < std::ssize(op.operands); ++k) {
      const Value operand = op.operands[k];
      if (isConstantMatrix(*operand) && operand->tensorType().layout.isRowMajor() &&
          (gatheredFrom_.contains(&op) || gathersFrom(*map, k))) {
        tables.push_back(k);
      }
    }
    if (tables.empty()) return nullptr;

    Definition reading{rewriter.operandsOf(op), map->body};
    if (!map->shape.empty())
      shareBytes(rewriter.builder(), evaluator_, reading, axesOf(map->shape).back());
    for (const int k : tables) {
      if (const auto twin = twinOf(reading.inputs[k]))
        readFrom(*twin, rewriter.builder(), reading, k);
    }
    return rewriter.builder().add(Map{map->shape, reading.body}, reading.inputs,
                                  op.tensorType().layout);
  }

 private:
  /// A map that decodes a table is fused into the gather, and so gathers from the codes.
  void noteGatheredFrom(Value table, int steps = kMaxDecodingSteps) {
    if (steps == 0 || !table->is<Map>()) return;
    gatheredFrom_.insert(table);
    for (const Value operand : table->operands) noteGatheredFrom(operand, steps - 1);
  }

  /// Of a matrix and its transpose, the first keeps its panels.
  Value multiplyByTwin(Rewriter& rewriter, const Operation& op) const {
    const Value weights = op.operands[1];
    const TensorType& type = weights->tensorType();
    const auto own = std::ranges::find(packed_, weights);
    if (own == packed_.end() || !isFloat(type.element) ||
        type.elementCount().value() < kFewestElementsToTurn) {
      return nullptr;
    }
    for (const Value packed : std::span(packed_.begin(), own)) {
      const Array& value = weights->as<Constant>()->value;
      if (hasElementsOf({packed, false}, value)) return nullptr;
      if (!hasElementsOf({packed, true}, value)) continue;
      Definition reading{{weights}, Scalar::load(0, type.element, axesOf(type.shape))};
      readFrom({packed, true}, rewriter.builder(), reading, 0);
      const Value turned = rewriter.builder().add(Map{type.shape, reading.body}, reading.inputs);
      return rewriter.copy(op, {rewriter[op.operands[0]], turned}, op.tensorType().layout);
    }
    return nullptr;
  }

  std::optional<Twin> twinOf(Value table) {
    const auto [known, isNew] = twins_.try_emplace(table);
    if (!isNew) return known->second;
    for (const Value packed : packed_) {
      for (const bool isTransposed : {false, true}) {
        const Twin twin{packed, isTransposed};
        if (hasElementsOf(twin, table->as<Constant>()->value)) return known->second = twin;
      }
    }
    return std::nullopt;
  }

  /// The twin may not be in scope yet, so it is written again here.
  static void readFrom(const Twin& twin, Builder& builder, Definition& reading, int operand) {
    const TensorType& type = twin.packed->tensorType();
    reading.inputs[operand] = builder.add(twin.packed->attributes, {}, type.layout);
    reading.body = Substitution().setLoads([&](Scalar load, Point subscripts) {
      if (load.operand() != operand)
        return Scalar::load(load.operand(), load.type(), std::move(subscripts));
      if (twin.isTransposed) std::ranges::reverse(subscripts);
      return withSignedness(Scalar::load(operand, type.element, subscripts), load.type());
    })(reading.body);
  }

  const Evaluator& evaluator_;
  std::vector<Value> packed_;
  std::unordered_set<Value> gatheredFrom_;
  std::unordered_map<Value, std::optional<Twin>> twins_;
};

}  // namespace

Pass shareTiedWeights() {
  return {"ShareTiedWeights", [](const Module& module, const PassContext& context) {
            return module.withMain(rewrite(*module.main, Sharer(*module.main, context)));
          }};
}

}  // namespace onnx2so::transform
