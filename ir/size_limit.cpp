#include "ir/size_limit.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/text/print.h"

namespace onnx2so::ir {

void requireAddressable(const TensorType& type) {
  constexpr int kMaxRank = 64;
  if (type.rank() > kMaxRank) {
    throw CompileError(
        fmt::format("a tensor has rank {}, and the limit is {}", type.rank(), kMaxRank));
  }
  const auto one = [](const Atom& symbol) {
    return std::clamp<int64_t>(1, symbol.bounds.low, symbol.bounds.high);
  };
  double bytes = byteSize(type.element);
  for (const Index dim : type.shape) {
    bytes *= static_cast<double>(std::max<int64_t>(evaluate(dim, one), 1));
  }
  if (bytes <= static_cast<double>(kMaxElements)) return;
  throw CompileError(fmt::format("a tensor of type {} is too large: the limit is 128 TiB",
                                 toString(Type(type.rowMajor()))));
}

}  // namespace onnx2so::ir
