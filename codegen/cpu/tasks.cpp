#include "codegen/cpu/tasks.h"

namespace onnx2so::codegen {

using ir::Index;

/// About five microseconds.
constexpr int64_t kCyclesPerTask = 16000;

loop::Program parallelFor(loop::Builder& builder, const ir::Shape& grid, Index cycles,
                          const std::function<void(const ir::Point&)>& body) {
  const Index count = product(grid);
  const Index tasks = min(count, max(floorDiv(count * cycles, kCyclesPerTask), 1));
  // As plain variables these keep the bounds of the loop simple.
  const Index total = builder.let(count, count + 1), parts = builder.let(tasks, count + 1);
  const Index begin = floorDiv(builder.firstTask() * total, parts);
  const Index end = floorDiv(builder.endTask() * total, parts);
  builder.loop(begin, end, count, [&](Index item) {
    ir::Point point = delinearize(item, grid);
    for (size_t k = 0; k < point.size(); ++k) point[k] = builder.let(point[k], grid[k]);
    body(point);
  });
  return builder.finish(tasks);
}

SharedWork::SharedWork(loop::Builder& builder)
    : builder_(&builder), done_(builder.allocate(ir::DType::I64, 1)) {
  builder.branch(builder.nonNegative(-builder.isResumed()),
                 [&] { builder.store(done_, builder.valueOf(-1)); });
}

void SharedWork::ensure(Index key, const loop::Builder::Body& work) const {
  const loop::Value wanted = builder_->valueOf(key);
  builder_->branch(!apply(ir::Arithmetic::Eq, builder_->load(done_, 1), wanted), [&] {
    work();
    builder_->store(done_, wanted);
  });
}

}  // namespace onnx2so::codegen
