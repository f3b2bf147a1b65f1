#include "codegen/cpu/schedules.h"

namespace onnx2so::codegen {

using namespace ir;

Schedule schedule(const KernelForm& form, const KernelKind& kind, const Target& target) {
  const auto byRows = [&] { return Schedule(std::vector{scheduleRows(form, target)}); };
  return std::visit(
      Overloaded{
          [&](const kind::Elementwise&) { return byRows(); },
          [&](const kind::Rows&) { return byRows(); },
          [&](const kind::Serial&) { return Schedule(std::vector{scheduleSerial(form, target)}); },
          [&](const kind::Gemm& gemm) { return scheduleGemm(form, gemm, target); },
          [&](const kind::Window& window) { return scheduleWindow(form, window.tiled, target); },
          [&](const kind::Transform& map) { return scheduleTransform(form, map.tiled, target); },
          [&](const kind::Attention& attention) {
            return scheduleAttention(form, attention, target);
          },
          [&](const kind::Winograd& winograd) { return scheduleWinograd(form, winograd, target); },
      },
      kind);
}

}  // namespace onnx2so::codegen
