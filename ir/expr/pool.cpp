#include "ir/expr/pool.h"

#include <utility>

#include "ir/expr/interning.h"

namespace onnx2so::ir {
namespace {

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
thread_local ExpressionPool* chosen = nullptr;

}  // namespace

ExpressionPool::ExpressionPool() : tables_(std::make_unique<Tables>()) {}

ExpressionPool::~ExpressionPool() = default;

ExpressionPool& ExpressionPool::current() {
  static auto* const lasting = new ExpressionPool;
  return chosen != nullptr ? *chosen : *lasting;
}

ExpressionPool::Scope::Scope(ExpressionPool& pool) : outer_(std::exchange(chosen, &pool)) {}

ExpressionPool::Scope::~Scope() { chosen = outer_; }

}  // namespace onnx2so::ir
