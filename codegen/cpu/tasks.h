#pragma once

#include <functional>

#include "codegen/loop/builder.h"

namespace onnx2so::codegen {

/// Ends a kernel with a loop over the points of `grid`. These work items are independent, and each
/// takes about `cycles`. Consecutive ones are bundled into tasks that are worth handing to another
/// thread; how many depends only on the dimensions.
loop::Program parallelFor(loop::Builder& builder, const ir::Shape& grid, ir::Index cycles,
                          const std::function<void(const ir::Point&)>& body);

/// Work that consecutive items share, such as the packing of an operand into scratch. A thread does
/// it again only when it comes to an item with another key.
class SharedWork {
 public:
  /// It must be made outside the loop over the items.
  explicit SharedWork(loop::Builder& builder);

  /// `key` is not negative.
  void ensure(ir::Index key, const loop::Builder::Body& work) const;

 private:
  loop::Builder* builder_;
  loop::Address done_;
};

}  // namespace onnx2so::codegen
