#pragma once

#include <span>
#include <vector>

#include "codegen/library/signature.h"
#include "runtime/plan.h"

namespace onnx2so::codegen {

/// The state of all a library's entries, in which one name is one tensor.
class StateTable {
 public:
  struct Row {
    /// That of an entry which reads it, if there is one.
    Signature::Port port;
    runtime::StateTensor::Kind kind;
    int32_t batchAxis;
    bool isRead;
  };

  /// Notes state number `which` of a planned module. It leaves the record of an update to the
  /// caller.
  runtime::StateUse add(const ir::Module& module, const Signature& signature, int which);

  std::span<const Row> rows() const { return rows_; }
  void write(Image& image, runtime::Table<runtime::StateTensor>& table) const;

 private:
  std::vector<Row> rows_;
};

}  // namespace onnx2so::codegen
