#pragma once

#include <optional>
#include <vector>

#include "codegen/cuda/chip.h"
#include "codegen/lower/variant.h"
#include "ir/kernel/few_rows.h"
#include "ir/kernel/kind.h"
#include "ir/kernel/work.h"

/// The GPU's schedules. Each builds the program of one thread. The tasks of a program are its
/// blocks of threads, its scratch is a block's shared memory, and its common area is the workspace.
namespace onnx2so::codegen::cuda {

struct Variant : codegen::Variant {
  int threads;
  /// By pointer, a power of two that its address is a multiple of.
  std::vector<int> alignments;
  /// How many blocks a multiprocessor must have registers for. With 0 ptxas guesses, and may spill
  /// to fit one more.
  int residentBlocks = 0;
  /// Each run of this many blocks is a thread block cluster.
  int clusterBlocks = 1;
  /// Whether its blocks wait for each other, and so must all be resident at once.
  bool isCooperative = false;
};

using Choice = VariantChoice<Variant>;
using Schedule = std::vector<Variant>;

/// Throws CompileError for a serial program that has locals other than variables.
ir::Decision<Schedule> schedule(const ir::KernelForm& form, const ir::KernelKind& kind,
                                const Chip& gpu);

ir::Decision<Schedule> scheduleGemm(const ir::KernelForm& form, const ir::TiledForm& tiled,
                                    const Chip& gpu);
/// A matmul that normalises its own input when it has few rows; see FusePrologues.
ir::Decision<Schedule> scheduleWithPrologue(const ir::KernelForm& form, ir::TiledForm tiled,
                                            const Chip& gpu);
Schedule scheduleAttention(const ir::KernelForm& form, const ir::kind::Attention& attention,
                           const Chip& gpu);
/// Pooling and depthwise convolution.
Schedule scheduleWindow(const ir::KernelForm& form, const ir::TiledForm& tiled, const Chip& gpu);
/// Any kernel with stages, with a team of threads for each row. It is right for any sizes.
Variant scheduleRows(const ir::KernelForm& form, const Chip& gpu);
/// The same, in variants that each suit some sizes.
Schedule scheduleReduction(const ir::KernelForm& form, const Chip& gpu);
/// Any kernel, with a thread for each element or short vector.
Schedule scheduleElements(const ir::KernelForm& form, const Chip& gpu);
Schedule scheduleSerial(const ir::KernelForm& form, const Chip& gpu);

/// Offers variants of a matmul or a convolution for all the sizes at which it `hasFewRows`. Its
/// rows are the axes that the weight does not depend on.
void offerGemv(Choice& choice, const ir::KernelForm& form, const ir::TiledForm& tiled,
               ir::Index rows, const Chip& gpu);

}  // namespace onnx2so::codegen::cuda
