#include "codegen/cuda/schedule/schedules.h"

#include <algorithm>

#include "ir/error.h"

namespace onnx2so::codegen::cuda {

using namespace ir;

Decision<Schedule> schedule(const KernelForm& form, const KernelKind& kind, const Chip& gpu) {
  const Index elements = form.serial ? 1 : form.result().elementCount();
  if (elements == 0) return Schedule();
  using Result = Decision<Schedule>;
  Result chosen = std::visit(
      Overloaded{
          [&](const kind::Elementwise&) -> Result { return scheduleElements(form, gpu); },
          [&](const kind::Transform&) -> Result { return scheduleElements(form, gpu); },
          [&](const kind::Winograd&) -> Result { return scheduleElements(form, gpu); },
          [&](const kind::Serial&) -> Result { return scheduleSerial(form, gpu); },
          [&](const kind::Rows&) -> Result {
            const bool hasGemm =
                std::ranges::count(form.stages, Anchor::Contraction, &Stage::anchor) > 0;
            return hasGemm ? Schedule{scheduleRows(form, gpu)} : scheduleReduction(form, gpu);
          },
          [&](const kind::Gemm& gemm) {
            return gemm.hasPrologue ? scheduleWithPrologue(form, gemm.tiled, gpu)
                                    : scheduleGemm(form, gemm.tiled, gpu);
          },
          [&](const kind::Window& window) -> Result {
            return scheduleWindow(form, window.tiled, gpu);
          },
          [&](const kind::Attention& attention) -> Result {
            return scheduleAttention(form, attention, gpu);
          },
      },
      kind);
  if (!chosen) return chosen;
  for (Variant& variant : *chosen) {
    ONNX2SO_CHECK(variant.program.scratchBytes.value() <= gpu.sharedBytesPerBlock());
    // A schedule may read what the first element needs without asking whether there is one.
    variant.program.tasks = variant.program.tasks * min(elements, 1);
  }
  return chosen;
}

}  // namespace onnx2so::codegen::cuda
