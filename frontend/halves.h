// float16 overflows at 65504, which the squares in a LayerNorm or raw attention scores soon pass.
// So nodes on 16-bit floats compute in 32 bits, and hand their results on unrounded, as
// onnxruntime's do:
//
//     x: f16 --widen--> Mul --f32--> ReduceSum --f32--> Sqrt --round--> y: f16
//
// Each such result also exists rounded, and that is the value that its name stands for. Only a
// reader that needs 16 bits keeps it alive: an output, a sequence, the border of a branch or a
// loop.
#pragma once

#include <unordered_map>

#include "ir/builder.h"

namespace onnx2so::frontend {

constexpr bool isHalf(ir::DType type) { return type == ir::DType::F16 || type == ir::DType::BF16; }

/// What the operators of a family are given for an input of 16-bit floats.
enum class HalfInputs : uint8_t {
  /// Its value in 32 bits.
  Widened,
  /// They only move elements. The same if any input is unrounded, unless they give an output of the
  /// graph, as the Concat of a KV cache does. So tables and caches are never widened as a whole.
  Moved,
  /// Its rounded value.
  Rounded,
};

/// The 32-bit values behind tensors of 16-bit floats.
class Halves {
 public:
  explicit Halves(ir::Builder& builder) : builder_(&builder) {}

  /// Whether `value`, which may be null, is the rounding of one that is known.
  bool isRounded(ir::Value value) const { return value != nullptr && wide_.contains(value->id); }
  /// A tensor of 16-bit floats in F32, unrounded if it can be. Any other value, or null, as it is.
  ir::Value widened(ir::Value value) const;
  /// `wide`, an F32 tensor, in the 16-bit `type`. `widened` gives it back.
  ir::Value rounded(ir::Value wide, ir::DType type);

 private:
  ir::Builder* builder_;
  /// By the id of the rounded value, since the address of one that is withdrawn may be used again.
  std::unordered_map<int, ir::Value> wide_;
};

}  // namespace onnx2so::frontend
