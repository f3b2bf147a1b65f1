#include "codegen/library/weights.h"

#include <llvm/Support/xxhash.h>

#include "runtime/support.h"

namespace onnx2so::codegen {

int64_t Weights::add(const ir::Operation& constant) {
  const ir::Array& array = constant.as<ir::Constant>()->value;
  const ir::TensorType& type = constant.tensorType();
  const std::span<const std::byte> bytes = array.bytes();
  const uint64_t hash =
      llvm::xxh3_64bits({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  for (auto [it, end] = byContent_.equal_range(hash); it != end; ++it) {
    const Entry& known = entries_[it->second];
    if (known.type == type && known.array == array) return known.offset;
  }
  byContent_.emplace(hash, entries_.size());
  entries_.push_back({array, type, bytes_});
  bytes_ += runtime::alignUp(type.storedBytes().value(), runtime::kAlignment);
  return entries_.back().offset;
}

int64_t Weights::bytesToAdd(const ir::Function& function) const {
  Weights trial = *this;
  forEachOperation(function.body, [&](const ir::Operation& op) {
    if (op.is<ir::Constant>()) trial.add(op);
  });
  return trial.bytes_ - bytes_;
}

void Weights::write(std::ostream& out, Digest* digest) const {
  static constexpr std::byte kPadding[runtime::kAlignment]{};
  const auto put = [&](std::span<const std::byte> bytes) {
    out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    if (digest != nullptr) digest->add(bytes);
  };
  std::vector<std::byte> packed;
  for (const Entry& entry : entries_) {
    if (!out) return;
    std::span<const std::byte> stored = entry.array.bytes();
    if (!entry.type.layout.isRowMajor()) {
      packed.resize(entry.type.storedBytes().value());
      ir::writeStored(entry.array, entry.type, packed);
      stored = packed;
    }
    put(stored);
    put(std::span(kPadding).first(-stored.size() % runtime::kAlignment));
  }
}

}  // namespace onnx2so::codegen
