#include "ir/operation.h"

#include <iterator>

#include "ir/serial/program.h"

namespace onnx2so::ir {

std::string_view nameOf(const Attributes& attributes) {
  static constexpr std::string_view kNames[] = {
      "parameter", "constant", "map",      "reduce", "matmul", "conv",     "concat", "update",
      "split",     "tuple",    "get_item", "call",   "check",  "bind_dim", "if",     "loop",
      "serial",    "ref",      "read",     "write",  "fn",     "closure",  "invoke",
  };
  static_assert(std::size(kNames) == std::variant_size_v<Attributes>);
  return kNames[attributes.index()];
}

bool Serial::operator==(const Serial& other) const {
  return program == other.program || (program && other.program && *program == *other.program);
}

Precision precisionOf(const Attributes& attributes) {
  if (const auto* matmul = std::get_if<Matmul>(&attributes)) return matmul->precision;
  const auto* conv = std::get_if<Conv>(&attributes);
  return conv != nullptr ? conv->precision : Precision::F32;
}

Attributes withPrecision(Precision precision, Attributes attributes) {
  if (auto* matmul = std::get_if<Matmul>(&attributes)) matmul->precision = precision;
  if (auto* conv = std::get_if<Conv>(&attributes)) conv->precision = precision;
  return attributes;
}

Attributes allowing(Precision allowed, Attributes attributes) {
  if (!satisfies(precisionOf(attributes), allowed)) return attributes;
  return withPrecision(allowed, std::move(attributes));
}

void forEachOperation(const Region& region, const std::function<void(const Operation&)>& visit) {
  for (const auto& op : region.operations) {
    for (const Region& inner : op->regions) forEachOperation(inner, visit);
    visit(*op);
  }
}

}  // namespace onnx2so::ir
