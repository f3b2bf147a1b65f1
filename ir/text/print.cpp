#include "ir/text/print.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ir/expr/substitution.h"
#include "ir/model/size_names.h"
#include "ir/text/expression_printer.h"
#include "ir/text/interface_text.h"
#include "ir/text/literal.h"
#include "ir/text/serial_syntax.h"

namespace onnx2so::ir {
namespace {

using text::ExpressionPrinter;
using text::spelled;

/// A constant with more elements is printed as bytes, or elided.
constexpr int64_t kMostListedElements = 16;

std::string elementsOf(const Array& array, bool elide) {
  const DType type = array.element();
  const auto isNan = [&](int64_t k) { return isFloat(type) && std::isnan(array.at(k).real()); };
  const auto element = [&](int64_t k) { return text::formatNumber(type, array.at(k)); };
  const std::span<const std::byte> bytes = array.bytes();

  // Only the bytes keep the sign and the payload of a NaN.
  if (array.count() > 1 && !isNan(0) &&
      std::equal(bytes.begin() + byteSize(type), bytes.end(), bytes.begin())) {
    return fmt::format("fill({})", element(0));
  }
  if (array.count() <= kMostListedElements) {
    std::vector<std::string> elements;
    std::vector<Number> readBack;
    for (int64_t k = 0; k < array.count(); ++k) {
      elements.push_back(element(k));
      readBack.push_back(text::parseNumber(type, elements.back()).value_or(Number{}));
    }
    if (Array::ofNumbers(type, array.dims(), readBack) == array)
      return fmt::format("[{}]", fmt::join(elements, ", "));
  } else if (elide) {
    return "elided";
  }
  return fmt::format("base64(\"{}\")", text::encodeBase64(bytes));
}

/// " as "name"", if there is a name.
std::string modelName(std::span<const std::string> names, size_t which) {
  return which < names.size() && !names[which].empty() ? " as " + text::quoted(names[which]) : "";
}

class ModulePrinter {
 public:
  ModulePrinter(const Module& module, const PrintOptions& options)
      : module_(module), options_(options) {}

  std::string print() && {
    for (const FunctionPtr& function : module_.functions()) printFunction(*function);
    if (module_.interface) write("\n{}", text::printInterface(*module_.interface, expressions_));
    std::string header = fmt::format("onnx2so ir {}\n", text::kVersion);
    const std::vector<const Atom*> symbols = expressions_.symbols();
    if (!symbols.empty()) header += '\n';
    for (const Atom* symbol : symbols) {
      header += "symbol " + spelled(symbol->name);
      if (symbol->bounds != Interval{0, kMaxDimension})
        header += fmt::format(" in [{}, {}]", symbol->bounds.low, symbol->bounds.high);
      header += '\n';
    }
    return std::move(out_.insert(0, header));
  }

 private:
  template <class... Arguments>
  void write(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    out_ += fmt::format(format, std::forward<Arguments>(arguments)...);
  }
  void newLine(int extraIndent = 0) { out_.append("\n").append(2 * depth_ + extraIndent, ' '); }

  std::string define(Value value) {
    numbers_.emplace(value, numbers_.size());
    return name(value);
  }

  /// A module that is being debugged may use a value that it does not define.
  std::string name(Value value) const {
    const auto found = numbers_.find(value);
    return found == numbers_.end() ? "%undefined" : fmt::format("%{}", found->second);
  }

  std::string list(std::span<const Value> values, std::span<const std::string> as = {}) const {
    std::vector<std::string> names;
    for (const Value value : values) names.push_back(name(value) + modelName(as, names.size()));
    return fmt::to_string(fmt::join(names, ", "));
  }

  /// Functions may share a name, so later ones get a suffix.
  const std::string& defineFunction(const Function& function) {
    std::string unique = function.name;
    while (!takenNames_.insert(unique).second)
      unique = fmt::format("{}.{}", function.name, ++suffixes_[function.name]);
    return functionNames_[&function] = "@" + spelled(unique);
  }

  void printFunction(const Function& function) {
    numbers_.clear();
    const bool isMain = &function == module_.main.get();
    write("\n{} {}", function.isKernel ? "kernel" : "func", defineFunction(function));
    printParameters(function.body, isMain ? module_.inputNames : std::span<const std::string>());
    if (!function.overwritable.empty())
      write(" overwritable(%{})", fmt::join(function.overwritable, ", %"));
    if (function.onGpu) write(" on_gpu");
    if (!function.composite.empty()) write(" composite {}", text::quoted(function.composite));
    if (!function.backend.empty()) write(" backend {}", text::quoted(function.backend));
    printRegion(function.body, "return",
                isMain ? module_.outputNames : std::span<const std::string>());
    out_ += '\n';
  }

  void printParameters(const Region& region, std::span<const std::string> names = {}) {
    out_ += '(';
    for (size_t k = 0; const auto& parameter : region.parameters) {
      write("{}{}: {}{}", k > 0 ? ", " : "", define(parameter.get()),
            expressions_.print(parameter->type), modelName(names, k));
      ++k;
    }
    out_ += ')';
  }

  void printRegion(const Region& region, std::string_view terminator,
                   std::span<const std::string> resultNames = {}) {
    out_ += " {";
    ++depth_;
    for (const auto& op : region.operations) printOperation(*op);
    newLine();
    out_ += terminator;
    if (!region.results.empty()) write(" {}", list(region.results, resultNames));
    --depth_;
    newLine();
    out_ += '}';
  }

  void printOperation(const Operation& op) {
    newLine();
    if (!op.is<Check>() && !op.is<BindDim>() && !op.is<WriteRef>()) write("{} = ", define(&op));
    out_ += nameOf(op.attributes);
    if (op.type.isTensor()) write(" {}", expressions_.print(op.type));
    std::visit([&](const auto& attributes) { printDetails(op, attributes); }, op.attributes);
    if (options_.origins && op.origin)
      write("  from {} {}", spelled(op.origin->kind), text::quoted(op.origin->name));
  }

  void printOperands(const Operation& op) { write(" ({})", list(op.operands)); }

  void printDetails(const Operation& /*op*/, const Parameter& /*parameter*/) {}
  void printDetails(const Operation& op, const Tuple& /*tuple*/) { printOperands(op); }
  void printDetails(const Operation& op, const NewRef& /*ref*/) { printOperands(op); }
  void printDetails(const Operation& op, const ReadRef& /*read*/) { printOperands(op); }
  void printDetails(const Operation& op, const WriteRef& /*write*/) { printOperands(op); }

  void printDetails(const Operation& /*op*/, const Constant& constant) {
    write(" {}", elementsOf(constant.value, options_.elideConstants));
  }

  void printDetails(const Operation& op, const Map& map) {
    printAxes(map.shape);
    printBody(op, map.body);
  }

  void printDetails(const Operation& op, const Reduce& reduce) {
    printAxes(reduce.shape);
    std::vector<std::string> axes;
    for (const Index extent : reduce.extents) {
      axes.push_back(
          fmt::format("i{} < {}", reduce.shape.size() + axes.size(), expressions_.print(extent)));
    }
    write(" {}({})", nameOf(reduce.combiner), fmt::join(axes, ", "));
    printBody(op, reduce.body);
  }

  void printDetails(const Operation& op, const Matmul& matmul) {
    printOperands(op);
    printPrecision(matmul.precision);
  }

  void printPrecision(Precision precision) {
    if (precision != Precision::F32) write(" precision {}", nameOf(precision));
  }

  void printDetails(const Operation& op, const Conv& conv) {
    printOperands(op);
    const auto printUnless = [&](int64_t usual, std::string_view key, auto WindowAxis::* field) {
      Shape values;
      for (const WindowAxis& axis : conv.window) values.emplace_back(axis.*field);
      if (values != Shape(values.size(), usual)) write(" {} [{}]", key, expressions_.print(values));
    };
    printUnless(1, "strides", &WindowAxis::stride);
    printUnless(1, "dilations", &WindowAxis::dilation);
    printUnless(0, "pad_before", &WindowAxis::padBefore);
    printUnless(0, "pad_after", &WindowAxis::padAfter);
    if (conv.groups != 1) write(" groups {}", conv.groups);
    printPrecision(conv.precision);
  }

  void printDetails(const Operation& op, const Serial& serial) {
    printOperands(op);
    std::vector<std::string> names;
    for (const Value operand : op.operands) names.push_back(name(operand));
    const auto lines = text::printSerial(*serial.program, std::move(names), expressions_);
    write(" {}", fmt::join(lines, "\n" + std::string(2 * depth_, ' ')));
  }

  void printDetails(const Operation& op, const Concat& concat) {
    printOperands(op);
    write(" axis {}", concat.axis);
  }

  void printDetails(const Operation& op, const Update& update) {
    printOperands(op);
    write(" axis {} size [{}]{}", update.axis, expressions_.print(Shape{update.size}),
          update.wraps ? " wraps" : "");
  }

  void printDetails(const Operation& op, const Split& split) {
    printOperands(op);
    write(" axis {} sizes [{}]", split.axis, expressions_.print(split.sizes));
  }

  void printDetails(const Operation& op, const GetItem& item) {
    printOperands(op);
    write(" field {}", item.field);
  }

  void printDetails(const Operation& op, const Call& call) {
    write(" {}({})", functionNames_.at(call.callee.get()), list(op.operands));
  }

  void printDetails(const Operation& op, const Closure& closure) {
    printDetails(op, Call{closure.callee});
  }

  void printDetails(const Operation& op, const Invoke& /*invoke*/) {
    write(" {}({})", name(op.operands.at(0)), list(std::span(op.operands).subspan(1)));
  }

  void printDetails(const Operation& op, const Lambda& /*lambda*/) {
    out_ += ' ';
    printParameters(op.regions.at(0));
    printRegion(op.regions.at(0), "yield");
  }

  void printDetails(const Operation& /*op*/, const Check& check) {
    write(" {}, {}", expressions_.condition(check.condition), text::quoted(check.message));
  }

  void printDetails(const Operation& op, const BindDim& bind) {
    write(" {} = {}", expressions_.print(bind.symbol), list(op.operands));
  }

  void printOpenSizes(std::span<const DynamicSize> open) {
    std::vector<std::string> sizes;
    for (const auto& [result, axis, symbol] : open) {
      sizes.push_back(fmt::format("{} = [{}, {}]", expressions_.print(symbol), result, axis));
    }
    if (!open.empty()) write(" open({})", fmt::join(sizes, ", "));
  }

  void printDetails(const Operation& op, const If& branch) {
    printOperands(op);
    printOpenSizes(branch.open);
    printRegion(op.regions.at(0), "yield");
    out_ += " else";
    printRegion(op.regions.at(1), "yield");
  }

  void printDetails(const Operation& op, const Loop& loop) {
    const Region& region = op.regions.at(0);
    std::vector<std::string> carried;
    for (const auto& parameter : region.parameters)
      carried.push_back(define(parameter.get()) + " = " + name(op.operands.at(carried.size())));
    write(" ({}) for {} < {}", fmt::join(carried, ", "), expressions_.print(loop.counter),
          expressions_.print(loop.trips));
    if (loop.conditional) write(" while {}", name(region.parameters.at(0).get()));
    printOpenSizes(loop.open);
    printRegion(region, "yield");
  }

  void printAxes(const Shape& shape) {
    out_ += " (";
    for (size_t axis = 0; axis < shape.size(); ++axis) write("{}i{}", axis > 0 ? ", " : "", axis);
    out_ += ')';
  }

  /// The text does not say how a body numbers its operands, but the canonical order of its terms
  /// depends on that. So it is printed with the operands numbered in the order of their values.
  void printBody(const Operation& op, Scalar body) {
    std::vector<Value> sorted = op.operands;
    std::ranges::sort(sorted, {}, &Operation::id);
    sorted.erase(std::ranges::unique(sorted).begin(), sorted.end());
    const auto renumber = [&](Scalar load, Point subscripts) {
      const auto place = std::ranges::find(sorted, op.operands.at(load.operand())) - sorted.begin();
      return Scalar::load(static_cast<int>(place), load.type(), std::move(subscripts));
    };
    if (sorted != op.operands) body = Substitution().setLoads(renumber)(body);

    std::vector<std::string> names;
    for (const Value operand : sorted) names.push_back(name(operand));
    const std::vector<std::string> lines = expressions_.body(body, std::move(names));
    if (lines.size() == 1) return write(" -> {}", lines[0]);
    out_ += " ->";
    for (const std::string& line : lines) {
      newLine(4);
      out_ += line;
    }
  }

  const Module& module_;
  const PrintOptions& options_;
  ExpressionPrinter expressions_;
  std::string out_;
  int depth_ = 0;
  std::unordered_map<Value, size_t> numbers_;
  std::unordered_map<const Function*, std::string> functionNames_;
  std::unordered_set<std::string> takenNames_;
  std::unordered_map<std::string, int> suffixes_;
};

}  // namespace

std::string toString(Index index) { return describeSize(index); }

std::string toString(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape | std::views::transform(describeSize), ", "));
}

std::string toString(Scalar scalar) {
  return fmt::to_string(fmt::join(ExpressionPrinter().body(scalar), " "));
}

std::string toString(const Type& type) {
  if (!type.isTensor() || !type.tensor().layout.isRowMajor())
    return ExpressionPrinter().print(type);
  return fmt::format("{}{}", nameOf(type.tensor().element), toString(type.tensor().shape));
}

std::string toString(const Module& module, const PrintOptions& options) {
  return ModulePrinter(module, options).print();
}

}  // namespace onnx2so::ir
