#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "driver/loader/library.h"
#include "ir/array.h"
#include "ir/model/port_value.h"

namespace onnx2so::driver {

struct Dimension {
  /// The symbol or formula of a dynamic dimension; empty for a fixed one.
  std::string name;
  ir::Interval bounds;

  bool isFixed() const { return name.empty(); }
};

/// An input or an output of a model.
struct Port {
  std::string name;
  /// For strings, that of their spans.
  ir::DType element;
  /// Of the tensor, or of each item.
  std::vector<Dimension> dims;
  ir::PortKind kind{};
  /// The number of items of a sequence that is an input.
  Dimension length{};
  bool holdsStrings = false;
  /// Whether it is an input for which "none" stands for its initializer. Those come last.
  bool hasDefault = false;
};

struct Signature {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> state{};
};

Signature signatureOf(const Library& library);
Signature signatureOf(const ir::Module& module);

/// For running one entry alone. The shared state that it keeps is its first inputs here, and what
/// it overwrites is its first outputs. These have the indices of that state.
Signature exposedSignatureOf(const Library& library);
struct ExposedState {
  std::vector<size_t> inputs, outputs;
};
ExposedState exposedStateOf(const Library& library);

/// The position of the port called `name`. Throws CompileError, which lists the inputs.
size_t findInput(std::span<const Port> inputs, const std::string& name);

/// If `input` and the next are the keys and the values of a map, the model's name for that.
std::optional<std::string> mapAt(std::span<const Port> inputs, size_t input);

/// The C API's number for an element type.
onnx2so_type apiTypeOf(ir::DType element);

/// "f32" or "string"
std::string_view elementName(const Port& port);
/// "f32[batch, 3]", or "optional sequence of f32[3]"
std::string typeText(const Port& port);
std::string typeText(const ir::Array& array);
/// As for an array, or "sequence of 2", or "none".
std::string typeText(const ir::PortValue& value);
/// "tensor", "sequence", "optional tensor" or "optional sequence".
std::string kindText(ir::PortKind kind);

}  // namespace onnx2so::driver
