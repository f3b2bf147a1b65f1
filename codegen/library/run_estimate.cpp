#include "codegen/library/run_estimate.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "ir/error.h"
#include "ir/kernel/anchor.h"
#include "ir/kernel/transfer.h"

namespace onnx2so::codegen {
namespace {

using namespace ir;

/// The node that a kernel is built around, or else its last.
OriginPtr mainNodeOf(const Function& kernel) {
  std::pair<Anchor, OriginPtr> best{Anchor::None, nullptr};
  for (const auto& op : kernel.body.operations) {
    if (op->origin && anchorOf(*op) >= best.first) best = {anchorOf(*op), op->origin};
  }
  return best.second;
}

}  // namespace

RunEstimate::RunEstimate(const OptimizedModel& model, CompileEngine& engine) {
  const auto sizeOf = [&](const Atom& symbol) {
    const auto typical = model.typicalSizes.find(symbol.name);
    return typical != model.typicalSizes.end() ? typical->second : nominal(Index::of(symbol));
  };
  std::unordered_map<std::string, size_t> places;
  const std::function<void(const Region&, double)> add = [&](const Region& region,
                                                             double executions) {
    for (const auto& op : region.operations) {
      double trips = 1;
      if (const auto* loop = op->as<Loop>()) {
        // The count of a loop that has a condition is only a limit, and often a huge one.
        const Index count =
            loop->conditional ? min(loop->trips, Index::symbol("any")) : loop->trips;
        trips = std::max(static_cast<double>(evaluate(count, sizeOf)), 0.0);
      }
      for (const Region& inner : op->regions) add(inner, executions * trips);
      const auto* call = op->as<Call>();
      if (call == nullptr || !call->callee->isKernel || isTransfer(*call->callee)) continue;
      const Kernel kernel = engine.lower(*op);
      const auto [cycles, limit] = engine.estimate(kernel, sizeOf);
      const auto [place, isNew] = places.emplace(kernel.name, totals_.size());
      if (isNew) totals_.push_back({kernel, call->callee.get()});
      totals_[place->second].estimate.cycles += executions * cycles;
      totals_[place->second].estimate.limit += executions * limit;
      cycles_ += executions * cycles;
    }
  };
  try {
    add(model.module.main->body, 1);
  } catch (const CompileError&) {
    // The typical sizes overflow, so nothing is known.
    totals_.clear();
    cycles_ = 0;
  }
}

std::vector<std::string> RunEstimate::slowKernels() const {
  constexpr double kTenth = 0.1, kHarmlessCycles = 1e6;
  std::vector<std::string> notes;
  for (const auto& [kernel, callee, estimate] : totals_) {
    const auto [cycles, limit] = estimate;
    if (cycles <= std::max(kTenth * cycles_, kHarmlessCycles) || limit >= kTenth * cycles ||
        kernel.kind == "serial")
      continue;
    const OriginPtr node = mainNodeOf(*callee);
    notes.push_back(fmt::format(
        "the kernel {}{} will be slow: expect it to take {:.0f}% of a run, at {:.1f}% of the "
        "machine's limit{}",
        kernel.name, node ? fmt::format(" of node '{}' ({})", node->name, node->kind) : "",
        100 * cycles / cycles_, 100 * limit / cycles,
        kernel.declined.empty() ? "" : "; it was declined as " + kernel.declined));
  }
  return notes;
}

}  // namespace onnx2so::codegen
