#pragma once

#include <memory>

namespace onnx2so::ir {

/// Owns interned indices and scalars, and frees them all when it is destroyed.
///
/// Each thread builds its expressions in its current pool. Expressions are compared by address, so
/// those of two pools must never meet: all work on a module happens in the pool that it was built
/// in. A thread that has chosen none uses one that lasts as long as the process.
class ExpressionPool {
 public:
  ExpressionPool();
  ~ExpressionPool();
  ExpressionPool(const ExpressionPool&) = delete;
  ExpressionPool& operator=(const ExpressionPool&) = delete;

  static ExpressionPool& current();

  /// While it lives, `pool` is the current one of this thread.
  class Scope {
   public:
    explicit Scope(ExpressionPool& pool);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    ExpressionPool* outer_;
  };

  /// See "ir/expr/interning.h".
  struct Tables;
  Tables& tables() { return *tables_; }

 private:
  std::unique_ptr<Tables> tables_;
};

}  // namespace onnx2so::ir
