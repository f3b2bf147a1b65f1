#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "ir/kernel/attention.h"
#include "ir/kernel/winograd.h"

/// The kinds of kernels. Each holds what a schedule needs, on any device, and points into the form.
namespace onnx2so::ir::kind {

/// Maps alone.
struct Elementwise {};

/// Any stages, each computed where it is read. It is meant for reductions of rows, and is right,
/// but slow, for whatever the other kinds decline.
struct Rows {};

struct Serial {};

/// A matmul or a convolution, and its epilogue. With `hasPrologue`, earlier stages normalise the
/// rows of its input; see FusePrologues.
struct Gemm {
  TiledForm tiled;
  bool hasPrologue;
};

/// Pooling, or a depthwise convolution.
struct Window {
  TiledForm tiled;
};

/// A map in blocks, as one of Winograd's transforms is.
struct Transform {
  TiledForm tiled;
};

struct Attention {
  AttentionForm form;
  /// Unless the weights are some other function of the scores.
  std::optional<SoftmaxForm> softmax;
};

using Winograd = WinogradForm;

}  // namespace onnx2so::ir::kind

namespace onnx2so::ir {

using KernelKind = std::variant<kind::Elementwise, kind::Rows, kind::Serial, kind::Gemm,
                                kind::Window, kind::Transform, kind::Attention, kind::Winograd>;

struct Classification {
  KernelKind kind;
  /// Empty, or a faster kind and why it declined, as in "attention: there is only one key".
  std::string declined{};
};

/// This is the one place where a kernel is recognised. Fusion asks it whether a group would be of
/// the kind that it hopes for, and the compile engine which schedule a kernel gets.
Classification classify(const KernelForm& form);

/// As reports show it. A Gemm is "matmul" or "conv", and a Winograd convolution "conv" too.
std::string_view nameOf(const KernelKind& kind);

/// What is left if `kind` declines.
Classification declinedBy(std::string_view kind, const std::string& reason);

}  // namespace onnx2so::ir
