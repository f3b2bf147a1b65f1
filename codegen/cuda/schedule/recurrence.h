#pragma once

#include "codegen/cuda/schedule/recurrence_form.h"
#include "codegen/cuda/schedule/schedules.h"

namespace onnx2so::codegen::cuda {

/// The kind of a persistent kernel, as reports show it.
inline constexpr const char* kRecurrenceKind = "recurrence";

/// All the iterations as one persistent kernel, which runs beside `sharers - 1` others. It has no
/// blocks for the sizes at which the loop should launch its body instead, and no variants if the
/// weights do not fit on the chip.
Schedule scheduleRecurrence(const Recurrence& recurrence, const Chip& gpu, int sharers);

}  // namespace onnx2so::codegen::cuda
