#include "codegen/cpu/streams.h"

#include <algorithm>

#include "codegen/loop/small_floats.h"

namespace onnx2so::codegen {

using ir::Index;

/// Bounds the code for a kernel that does very little with each element.
constexpr int64_t kMaxLinesAtOnce = 32;

Streams::Streams(ElementEmitter& emitter, const ir::Caches& caches,
                 const std::vector<ir::Scalar>& inputs, const Progress& from, Index steps)
    : builder_(&emitter.builder()) {
  const ir::KernelForm& form = emitter.form();
  for (int k = 0; k < std::ssize(form.buffers); ++k) {
    const ir::TensorType& type = form.buffers[k];
    const Index count = floorDiv(type.storedBytes(), byteSize(type.element));
    const bool isStreamed = type.elementCount() == form.result().elementCount() ||
                            std::ranges::count(inputs, k, &ir::Scalar::operand) > 0;
    if (!isStreamed || provablyLessEqual(type.elementCount() * byteSize(type.element), caches.l2))
      continue;
    const Index start = builder_->let(floorDiv(from.done * count, from.all), INT64_MAX);
    streams_.push_back(
        {{k, loop::memoryTypeOf(type.element), start}, nominal(ceilDiv(count, max(steps, 1)))});
  }
}

void Streams::prefetch(Index step, int64_t count) const {
  for (const auto& [start, perStep] : streams_) {
    const int64_t line = loop::kLineBytes / byteSize(start.element);
    for (int64_t part = 0; part < std::min(perStep * count, kMaxLinesAtOnce * line); part += line)
      builder_->prefetch(start + (step * perStep + part), loop::Prefetch::Into::L2);
  }
}

}  // namespace onnx2so::codegen
