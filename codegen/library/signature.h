// A module as the C API shows it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/library/image.h"
#include "ir/model/interface.h"
#include "ir/model/size_names.h"
#include "runtime/onnx2so.h"

namespace onnx2so::codegen {

struct Signature {
  struct Port {
    std::string name;
    ir::TensorType type;
    /// What the caller reads for each axis, of the tensor or of each item.
    std::vector<std::string> dimNames{};
    /// Whether it is an output whose shape does not follow from those of the inputs.
    bool dependsOnData = false;
    /// Whether it follows from them all the same if dimensions of one name are equal.
    bool followsFromNames = false;
    /// The sequence or optional whose `data` it is, in the module's interface, or null.
    const ir::Container* container = nullptr;
    /// Whether its elements are spans of the port before it, which `isPool`. The caller sees the
    /// two as one port of strings, and both have its name.
    bool holdsStrings = false;
    bool isPool = false;
    /// Whether the context keeps it, so that it is no input or output of the model.
    bool isState = false;
    /// For state that is stored with its positions outermost, their axis. No other port may be
    /// anything but row-major.
    std::optional<int> growsAlong{};

    bool hasDefault() const { return container != nullptr && container->hasDefault; }
  };
  /// A dimension that the caller chooses, and where it first occurs.
  struct Symbol {
    ir::Index index;
    int input;
    int axis;
    /// Whether the shape of some state that a concat adds to depends on it.
    bool sizesState = false;
  };

  // The tensors that the plan takes and gives.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Symbol> symbols;
  /// Those of the `dimNames` that the model does not have.
  std::vector<ir::SizeNames::Named> inventedNames;
};

Signature signatureOf(const ir::Module& module);

/// Where each of the model's own inputs or outputs begins among `ports`. Strings are two: the
/// pool and the spans.
std::vector<size_t> modelPortsIn(std::span<const Signature::Port> ports);

/// The C API's number for what a port is.
int32_t publicKind(const Signature::Port& port);

/// Describes a tensor or an item, of whose sizes `dimNames` has the names.
void writeInfo(Image& image, onnx2so_tensor_info& info, int32_t kind, const std::string& name,
               const ir::TensorType& type, std::span<const std::string> dimNames);

struct PublicType {
  onnx2so_type number;
  std::string_view enumerator;
  std::string_view cType;
};

PublicType publicType(ir::DType type);
/// The type of the elements as the caller sees them.
PublicType publicType(const Signature::Port& port);

}  // namespace onnx2so::codegen
