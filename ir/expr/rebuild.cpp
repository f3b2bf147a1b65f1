#include "ir/expr/rebuild.h"

#include <algorithm>

namespace onnx2so::ir {

Scalar withArguments(Scalar scalar, const std::function<Scalar(Scalar)>& replace) {
  std::vector<Scalar> parts;
  for (const Scalar argument : scalar.arguments()) parts.push_back(replace(argument));
  if (std::ranges::equal(parts, scalar.arguments())) return scalar;
  if (scalar.kind() == Scalar::Kind::Select) return select(parts[0], parts[1], parts[2]);
  if (scalar.kind() == Scalar::Kind::Guard) return guard(parts[0], parts[1], parts[2]);
  if (scalar.is(Arithmetic::Cast)) return cast(parts[0], scalar.type());
  if (scalar.is(Arithmetic::Bitcast)) return bitcast(parts[0], scalar.type());
  return parts.size() == 1 ? apply(scalar.op(), parts[0]) : apply(scalar.op(), parts[0], parts[1]);
}

}  // namespace onnx2so::ir
