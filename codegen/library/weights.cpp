#include "codegen/library/weights.h"

#include "codegen/library/elf_object.h"
#include "runtime/support.h"

namespace onnx2so::codegen {

int64_t Weights::add(const ir::Operation& constant) {
  const Entry entry{&constant.as<ir::Constant>()->value, &constant.tensorType(), bytes_};
  std::vector<Entry>& relatives = byData_[entry.array->bytes().data()];
  for (const Entry& relative : relatives) {
    if (*relative.type == *entry.type) return relative.offset;
  }
  relatives.push_back(entry);
  entries_.push_back(entry);
  bytes_ += runtime::alignUp(entry.type->storedBytes().value(), runtime::kAlignment);
  return entry.offset;
}

void Weights::write(std::ostream& out) const {
  std::vector<std::byte> packed;
  for (const Entry& entry : entries_) {
    if (!out) return;
    std::span<const std::byte> stored = entry.array->bytes();
    if (!entry.type->layout.isRowMajor()) {
      packed.resize(entry.type->storedBytes().value());
      ir::writeStored(*entry.array, *entry.type, packed);
      stored = packed;
    }
    out.write(reinterpret_cast<const char*>(stored.data()), std::ssize(stored));
    padTo(out, runtime::kAlignment);
  }
}

}  // namespace onnx2so::codegen
