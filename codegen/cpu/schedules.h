#pragma once

#include <vector>

#include "codegen/lower/variant.h"
#include "ir/kernel/kind.h"
#include "ir/target/target.h"

/// The CPU's schedules, one for each kind of kernel. Each first makes a plan, a plain value, from
/// the registers and the caches, and then emits the loops that follow it. There is no search.
///
/// Each writes every element once, after it has read all that it needs at that place, so a result
/// may lie over an operand. The order of a sum depends only on the dimensions, never on the
/// threads.
namespace onnx2so::codegen {

using Choice = VariantChoice<Variant>;
using Schedule = ir::Decision<std::vector<Variant>>;

Schedule schedule(const ir::KernelForm& form, const ir::KernelKind& kind, const ir::Target& target);

Schedule scheduleGemm(const ir::KernelForm& form, const ir::kind::Gemm& gemm,
                      const ir::Target& target);
Schedule scheduleAttention(const ir::KernelForm& form, const ir::kind::Attention& attention,
                           const ir::Target& target);
/// Its variant for up to kFewQueries.
Variant scheduleFewQueries(const ir::KernelForm& form, const ir::kind::Attention& attention,
                           const ir::Target& target);
inline constexpr int64_t kFewQueries = 3;
Schedule scheduleWinograd(const ir::KernelForm& form, const ir::WinogradForm& winograd,
                          const ir::Target& target);
Schedule scheduleWindow(const ir::KernelForm& form, const ir::TiledForm& tiled,
                        const ir::Target& target);
Schedule scheduleTransform(const ir::KernelForm& form, const ir::TiledForm& tiled,
                           const ir::Target& target);
/// It takes any form but a serial program's.
Variant scheduleRows(const ir::KernelForm& form, const ir::Target& target);
Variant scheduleSerial(const ir::KernelForm& form, const ir::Target& target);

}  // namespace onnx2so::codegen
