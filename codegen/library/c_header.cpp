#include "codegen/library/c_header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/model/namesakes.h"

namespace onnx2so::codegen {
namespace {

constexpr unsigned char kApiHeader[] = {
#include "runtime/header.inc"
};

/// By the first line, driver/own_files.cpp knows a header that may be replaced.
constexpr std::string_view kStartTemplate =
    R"(/* Calls the model "{name}". Written by onnx2so; do not edit.
 * The functions for this model are at the end. Before them is the API of every model. */

{api})";

constexpr std::string_view kEntryTemplate = R"(
#ifndef ONNX2SO_MODEL_{name}_H
#define ONNX2SO_MODEL_{name}_H

#ifdef __cplusplus
extern "C" {{
#endif

const onnx2so_api* {name}_entry(void);

/* `options` and `message` may be null. */
static inline onnx2so_status {name}_create(
    const onnx2so_options* options, onnx2so_context** context, const char** message) {{
  return {name}_entry()->create(options, context, message);
}}

static inline void {name}_destroy(onnx2so_context* context) {{
  {name}_entry()->destroy(context);
}}

/* Why the last run failed. */
static inline const char* {name}_error(const onnx2so_context* context) {{
  return {name}_entry()->error(context);
}}

/* Runs the model. Each buffer must hold its whole tensor, in row-major order. For an output whose
 * size depends on data it gives a shape, and a pointer that holds until the context's next run. */
{sizes}{run}{state}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kRunTemplate = R"(static inline onnx2so_status {name}_{function}(
    {parameters}) {{
{locals}  const onnx2so_status status = {name}_entry()->run(context, {inputs}, {outputs});
{epilogue}  return status;
}}
)";

constexpr std::string_view kStateTemplate = R"(
/* The state that each context keeps from run to run, by its index. */
{list}
static inline void {name}_reset_state(onnx2so_context* context) {{
  {name}_entry()->reset_state(context);
}}

static inline onnx2so_status {name}_read_state(
    onnx2so_context* context, size_t index, onnx2so_tensor* tensor) {{
  return {name}_entry()->read_state(context, index, tensor);
}}

static inline onnx2so_status {name}_set_state(
    onnx2so_context* context, size_t index, const onnx2so_tensor* tensor) {{
  return {name}_entry()->set_state(context, index, tensor);
}}

static inline onnx2so_status {name}_truncate_state(onnx2so_context* context, int64_t length) {{
  return {name}_entry()->truncate_state(context, length);
}}
)";

/// Names are free text, and must not end the comment or the line.
std::string comment(const std::string& text) {
  std::string safe;
  for (const char c : text) {
    const bool makesDelimiter =
        (c == '/' && safe.ends_with('*')) || (c == '*' && safe.ends_with('/'));
    if (makesDelimiter) safe += ' ';
    safe += c < ' ' || c > '~' || c == '?' || c == '\\' ? '_' : c;
  }
  return fmt::format("/* {} */", safe);
}

std::string_view elementName(const Signature::Port& port) {
  return port.holdsStrings ? "string" : nameOf(port.type.element);
}

/// The positions of the ports that are parameters of NAME_run.
std::vector<size_t> visiblePortsIn(std::span<const Signature::Port> ports) {
  std::vector<size_t> firsts = modelPortsIn(ports);
  std::erase_if(firsts,
                [&](size_t first) { return ports[first].isPool || ports[first].hasDefault(); });
  return firsts;
}

/// "image: f32[batch, 3]"
std::string describe(const Signature::Port& port) {
  return fmt::format("{}: {}[{}]", port.name, elementName(port), fmt::join(port.dimNames, ", "));
}

std::string inventedNames(const Signature& signature) {
  std::string lines;
  for (const auto& [name, meaning, formula] : signature.inventedNames) {
    const char* help = formula.empty() ? "" : "; the API's `prepare` gives it";
    lines += comment(fmt::format("{} {}{}.", name, meaning, help)) + "\n";
  }
  return lines;
}

std::string stateFunctions(const std::string& name, const StateTable& state) {
  std::string list;
  for (int index = 0; const StateTable::Row& row : state.rows()) {
    const char* change = row.kind == runtime::StateTensor::Kind::Appended  ? "grows"
                         : row.kind == runtime::StateTensor::Kind::Updated ? "is updated in place"
                                                                           : nullptr;
    const std::string growth =
        change != nullptr ? fmt::format(", which {} along axis {}", change, *row.port.growsAlong)
                          : "";
    list += comment(fmt::format("{}, {}{}", index++, describe(row.port), growth)) + "\n";
  }
  if (list.empty()) return "";
  return fmt::format(kStateTemplate, fmt::arg("name", name), fmt::arg("list", list));
}

/// Writes a function that runs the model. It takes a size for each name that the model declares, or
/// else one for each dimension that can have its own.
class RunFunction {
 public:
  enum class Sizes : uint8_t { ByName, Separate };

  RunFunction(const Signature& signature, Sizes sizes) : sizes_(sizes) {
    const std::vector<size_t> modelInputs = visiblePortsIn(signature.inputs);
    for (const Signature::Symbol& symbol : signature.symbols) {
      // The library measures a sequence itself.
      const bool isFirst = std::ranges::count(modelInputs, symbol.input) != 0;
      if (!isFirst || signature.inputs[symbol.input].container != nullptr) continue;
      const ir::Index size = asParameter(symbol.index);
      if (symbols_.contains(size)) continue;
      const std::string& text = size.atom()->name;
      symbols_[size] = addParameter(
          "int64_t", "dim_", text,
          sizes == Sizes::ByName
              ? text
              : fmt::format("axis {} of {}", symbol.axis, signature.inputs[symbol.input].name));
    }
    std::vector<std::string> tensors;
    for (const size_t first : modelInputs) {
      const Signature::Port& input = signature.inputs[first];
      if (input.container != nullptr) {
        tensors.push_back(fmt::format("      *{},\n", addContainer(input, "const ", "in_")));
        continue;
      }
      const std::string shape = addShape(input.type.shape);
      tensors.push_back(
          tensor(input, shape, "(void*)(uintptr_t)" + addPort(input, "const ", "in_")));
    }
    inputs_ = addArray("const onnx2so_tensor", "inputs", tensors);
    tensors.clear();
    for (const size_t first : visiblePortsIn(signature.outputs)) {
      Signature::Port output = signature.outputs[first];
      if (sizes == Sizes::ByName && output.followsFromNames) output.dependsOnData = false;
      if (output.container != nullptr) {
        epilogue_ += fmt::format("  if (status == ONNX2SO_OK) *{} = outputs[{}];\n",
                                 addContainer(output, "", "out_"), tensors.size());
        tensors.push_back(tensor(output, "NULL", "NULL"));
      } else if (output.dependsOnData) {
        addLateOutput(output, tensors.size());
        tensors.push_back(tensor(output, "NULL", "NULL"));
      } else {
        tensors.push_back(tensor(output, "NULL", addPort(output, "", "out_")));
      }
    }
    outputs_ = addArray("onnx2so_tensor", "outputs", tensors);
  }

  size_t sizeCount() const { return symbols_.size(); }

  std::string text(const std::string& name, std::string_view function) const {
    return fmt::format(kRunTemplate, fmt::arg("name", name), fmt::arg("function", function),
                       fmt::arg("parameters", fmt::join(parameters_, ",\n    ")),
                       fmt::arg("locals", locals_), fmt::arg("epilogue", epilogue_),
                       fmt::arg("inputs", inputs_), fmt::arg("outputs", outputs_));
  }

 private:
  ir::Index asParameter(ir::Index size) const {
    return sizes_ == Sizes::ByName ? asDeclared(size) : size;
  }

  /// The prefix keeps the name apart from keywords and macros.
  std::string addParameter(std::string_view type, std::string_view prefix, const std::string& name,
                           const std::string& description) {
    const std::string base = identifierCharacters(fmt::format("{}{}", prefix, name));
    std::string unique = base;
    for (int i = 2; !taken_.insert(unique).second; ++i) unique = fmt::format("{}_{}", base, i);
    parameters_.push_back(fmt::format("{} {} {}", type, unique, comment(description)));
    return unique;
  }

  std::string addPort(const Signature::Port& port, std::string_view qualifier,
                      std::string_view prefix) {
    return addParameter(
        fmt::format("{}{}{}", qualifier, publicType(port).cType, port.dependsOnData ? "**" : "*"),
        prefix, port.name, describe(port));
  }

  std::string addContainer(const Signature::Port& port, std::string_view qualifier,
                           std::string_view prefix) {
    return addParameter(
        fmt::format("{}onnx2so_tensor*", qualifier), prefix, port.name,
        fmt::format("{}: {}{}{}[{}]", port.name, port.container->isOptional ? "optional " : "",
                    port.container->isSequence ? "sequence of " : "", elementName(port),
                    fmt::join(port.dimNames, ", ")));
  }

  void addLateOutput(const Signature::Port& port, size_t which) {
    const std::string data = addPort(port, "const ", "out_");
    const std::string shape = addParameter("int64_t*", "shape_", port.name,
                                           fmt::format("room for {} sizes", port.type.rank()));
    epilogue_ +=
        fmt::format("  if (status == ONNX2SO_OK) {{\n    *{} = (const {}*)outputs[{}].data;\n",
                    data, publicType(port).cType, which);
    for (int axis = 0; axis < port.type.rank(); ++axis) {
      epilogue_ += fmt::format("    {0}[{1}] = outputs[{2}].shape[{1}];\n", shape, axis, which);
    }
    epilogue_ += "  }\n";
  }

  std::string addShape(const ir::Shape& shape) {
    if (shape.empty()) return "NULL";
    std::vector<std::string> sizes;
    for (const ir::Index size : shape) {
      sizes.push_back(size.isConstant() ? std::to_string(size.value())
                                        : symbols_.at(asParameter(size)));
    }
    std::string name = fmt::format("shape{}", shapes_++);
    locals_ += fmt::format("  const int64_t {}[] = {{{}}};\n", name, fmt::join(sizes, ", "));
    return name;
  }

  /// C has no empty arrays.
  std::string addArray(std::string_view type, std::string_view name,
                       const std::vector<std::string>& tensors) {
    if (tensors.empty()) return "NULL, 0";
    locals_ += fmt::format("  {} {}[] = {{\n{}  }};\n", type, name, fmt::join(tensors, ""));
    return fmt::format("{}, {}", name, tensors.size());
  }

  static std::string tensor(const Signature::Port& port, const std::string& shape,
                            const std::string& data) {
    return fmt::format(
        "      {{sizeof(onnx2so_tensor), ONNX2SO_KIND_TENSOR, ONNX2SO_MEMORY_{},\n"
        "       {}, {}, {}, {}, SIZE_MAX, NULL, 0}},\n",
        port.dependsOnData ? "CONTEXT" : "CALLER", publicType(port).enumerator, port.type.rank(),
        shape, data);
  }

  Sizes sizes_;
  std::vector<std::string> parameters_{"onnx2so_context* context"};
  std::string locals_, epilogue_;
  /// An array and its length, as arguments.
  std::string inputs_, outputs_;
  std::set<std::string> taken_;
  std::unordered_map<ir::Index, std::string> symbols_;
  int shapes_ = 0;
};

}  // namespace

std::string identifierCharacters(const std::string& text) {
  std::string identifier;
  for (const char c : text) {
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')) {
      identifier += c;
    } else if (!identifier.ends_with('_')) {
      identifier += '_';
    }
  }
  return identifier;
}

std::string cHeader(std::span<const std::pair<std::string, Signature>> entries,
                    const StateTable& state) {
  std::string header =
      fmt::format(kStartTemplate, fmt::arg("name", entries.front().first),
                  fmt::arg("api", std::string(std::begin(kApiHeader), std::end(kApiHeader))));
  for (const auto& [name, signature] : entries) {
    const RunFunction byName(signature, RunFunction::Sizes::ByName);
    const RunFunction separate(signature, RunFunction::Sizes::Separate);
    std::string run = byName.text(name, "run");
    if (separate.sizeCount() > byName.sizeCount()) {
      run += "\n/* The same, where dimensions of one name may differ. */\n" +
             separate.text(name, "run_dims");
    }
    header += fmt::format(kEntryTemplate, fmt::arg("name", name),
                          fmt::arg("sizes", inventedNames(signature)), fmt::arg("run", run),
                          fmt::arg("state", stateFunctions(name, state)));
  }
  return header;
}

}  // namespace onnx2so::codegen
