#include "driver/verify/loop_limit.h"

namespace onnx2so::driver {
namespace {

/// Counting elements too stops a carried tensor that doubles before it fills the memory.
constexpr int64_t kElementsPerUnit = 4096;

}  // namespace

LoopLimit::LoopLimit(const ir::Module& module, int64_t most) : most_(most) {
  forEachOperation(module.main->body, [&](const ir::Operation& op) {
    if (const auto* loop = op.as<ir::Loop>(); loop == nullptr || !loop->conditional) return;
    forEachOperation(op.regions.front(),
                     [&](const ir::Operation& inner) { inLoops_.insert(&inner); });
  });
}

void LoopLimit::operator()(const ir::Function& /*function*/, const ir::Operation& op,
                           const ir::SymbolValues& /*symbols*/, const ir::Array& value) {
  if (!inLoops_.contains(&op)) return;
  spent_ += 1 + (op.is<ir::Constant>() ? 0 : value.count() / kElementsPerUnit);
  if (spent_ > most_) throw LoopTooLong("a loop does not seem to end");
}

}  // namespace onnx2so::driver
