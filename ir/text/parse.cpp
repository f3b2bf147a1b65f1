#include "ir/text/parse.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <map>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/text/constant_parser.h"
#include "ir/text/expression_parser.h"
#include "ir/text/expression_printer.h"
#include "ir/text/interface_text.h"
#include "ir/text/print.h"
#include "ir/text/serial_syntax.h"
#include "ir/type_rules.h"
#include "ir/verifier.h"

namespace onnx2so::ir {
namespace {

using text::ExpressionParser;
using text::Lexer;
using text::locating;
using text::SyntaxError;
using text::Token;

using FunctionTable = std::unordered_map<std::string, FunctionPtr>;

/// Whether the operation is written without a name for its result.
bool givesNothing(std::string_view keyword) {
  return keyword == "check" || keyword == "bind_dim" || keyword == "write";
}

/// An operation as far as it has been read.
struct Draft {
  /// The type that the text gives, if it does.
  std::optional<TensorType> type{};
  std::vector<Value> operands{};
  std::vector<Region> regions{};
};

/// Reads one function, as a module with that function as its main.
class FunctionParser {
 public:
  FunctionParser(Lexer& lexer, ExpressionParser& expressions, const FunctionTable& functions)
      : lexer_(lexer), expressions_(expressions), functions_(functions) {}

  Module parse() && {
    const bool isKernel = lexer_.accept("kernel");
    if (!isKernel && !lexer_.accept("func")) lexer_.failExpecting("'symbol', 'func' or 'kernel'");
    lexer_.expect("@");
    std::string name = lexer_.takeName();

    Module module;
    std::vector<Value> parameters;
    lexer_.list("(", ")", [&] {
      const Token parameter = valueName();
      lexer_.expect(":");
      parameters.push_back(define(parameter, builder_.parameter(expressions_.parameterType())));
      module.inputNames.push_back(modelName(parameter));
    });
    std::vector<int> overwritable;
    if (lexer_.accept("overwritable")) {
      for (const Value parameter : operands())
        overwritable.push_back(std::ranges::find(parameters, parameter) - parameters.begin());
    }

    const bool onGpu = lexer_.accept("on_gpu");
    std::string composite = !isKernel && lexer_.accept("composite") ? lexer_.takeString() : "";
    std::string backend = !isKernel && lexer_.accept("backend") ? lexer_.takeString() : "";

    Function function = builder_.finish(std::move(name), block("return", &module.outputNames));
    function.composite = std::move(composite);
    function.backend = std::move(backend);
    function.isKernel = isKernel;
    function.onGpu = onGpu;
    function.overwritable = std::move(overwritable);
    module.main = std::make_shared<const Function>(std::move(function));
    return module;
  }

 private:
  Token valueName() { return lexer_.expect(Token::Kind::Value, "a value such as %x"); }

  Value define(const Token& name, Value value) {
    if (!values_.emplace(name.text, value).second)
      throw SyntaxError(name, fmt::format("{} is defined twice", name.text));
    defined_.push_back(name.text);
    return value;
  }

  Value lookUp(const Token& name) const {
    const auto found = values_.find(name.text);
    if (found == values_.end())
      throw SyntaxError(name, fmt::format("{} is not defined", name.text));
    return found->second;
  }

  std::vector<Value> operands() {
    std::vector<Value> values;
    lexer_.list("(", ")", [&] { values.push_back(lookUp(valueName())); });
    return values;
  }

  std::vector<Value> operands(size_t count) {
    std::vector<Value> values = operands();
    if (values.size() != count)
      throw CompileError(fmt::format("expected {} operands, but found {}", count, values.size()));
    return values;
  }

  /// The name after `as`, or else the value's own unless that is only a number.
  std::string modelName(const Token& value) {
    if (lexer_.accept("as")) return lexer_.takeName();
    return text::isDigit(value.text[1]) ? "" : std::string(value.text.substr(1));
  }

  /// `{ operations TERMINATOR results }`
  std::vector<Value> block(std::string_view terminator,
                           std::vector<std::string>* resultNames = nullptr) {
    const Lexer::Nesting nesting(lexer_);
    lexer_.expect("{");
    while (lexer_.at(Token::Kind::Value) || givesNothing(lexer_.peek().text)) operation();
    if (!lexer_.at(terminator))
      lexer_.failExpecting(fmt::format("an operation or '{}'", terminator));
    std::vector<Value> results;
    lexer_.list(terminator, "}", [&] {
      const Token name = valueName();
      results.push_back(lookUp(name));
      if (resultNames != nullptr) resultNames->push_back(modelName(name));
    });
    return results;
  }

  /// A nested region, with a parameter for each name that has the type beside it.
  Region region(std::span<const Token> names = {}, std::span<const Type> types = {}) {
    const size_t outerCount = defined_.size();
    builder_.openRegion();
    for (size_t k = 0; k < names.size(); ++k) define(names[k], builder_.parameter(types[k]));
    Region result = builder_.closeRegion(block("yield"));
    for (; defined_.size() > outerCount; defined_.pop_back()) values_.erase(defined_.back());
    return result;
  }

  void operation() {
    std::optional<Token> name;
    if (lexer_.at(Token::Kind::Value)) {
      name = lexer_.take();
      lexer_.expect("=");
    }
    const Token keyword = lexer_.expect(Token::Kind::Word, "an operation");
    if (name && givesNothing(keyword.text))
      throw SyntaxError(*name, fmt::format("'{}' gives no value to name", keyword.text));
    const Value value = locating(keyword, [&] { return build(keyword.text); });
    if (name) define(*name, value);
  }

  Value build(std::string_view keyword) {
    using Reader = Attributes (FunctionParser::*)(Draft&);
    static constexpr std::pair<std::string_view, Reader> kReaders[] = {
        {"constant", &FunctionParser::constant},   {"map", &FunctionParser::map},
        {"reduce", &FunctionParser::reduce},       {"matmul", &FunctionParser::matmul},
        {"conv", &FunctionParser::conv},           {"concat", &FunctionParser::concat},
        {"update", &FunctionParser::update},       {"split", &FunctionParser::split},
        {"tuple", &FunctionParser::plain<Tuple>},  {"get_item", &FunctionParser::getItem},
        {"call", &FunctionParser::call<Call>},     {"check", &FunctionParser::check},
        {"if", &FunctionParser::branch},           {"loop", &FunctionParser::loop},
        {"bind_dim", &FunctionParser::bindDim},    {"ref", &FunctionParser::plain<NewRef>},
        {"read", &FunctionParser::plain<ReadRef>}, {"write", &FunctionParser::plain<WriteRef>},
        {"fn", &FunctionParser::lambda},           {"closure", &FunctionParser::call<Closure>},
        {"invoke", &FunctionParser::invoke},       {"serial", &FunctionParser::serial},
    };
    const auto* row = std::ranges::find(kReaders, keyword, [](const auto& r) { return r.first; });
    if (row == std::end(kReaders))
      throw CompileError(fmt::format("unknown operation '{}'", keyword));

    Draft draft;
    if (!givesNothing(keyword) && expressions_.atTensorType())
      draft.type = expressions_.tensorType();
    Operation op{(this->*row->second)(draft), std::move(draft.operands)};
    // Any other operation has the layout of what it passes on.
    const bool choosesLayout = draft.type && ownsStorage(op);
    builder_.setOrigin(origin());
    const Value value =
        builder_.add(std::move(op.attributes), std::move(op.operands),
                     choosesLayout ? draft.type->layout : Layout{}, std::move(draft.regions));
    if (draft.type && value->type != Type(*draft.type)) {
      throw CompileError(fmt::format("the result has type {}, not {}",
                                     text::ExpressionPrinter().print(value->type),
                                     text::ExpressionPrinter().print(Type(*draft.type))));
    }
    return value;
  }

  OriginPtr origin() {
    if (!lexer_.accept("from")) return nullptr;
    const std::string kind = lexer_.takeName();
    const std::string name = lexer_.takeString();
    OriginPtr& shared = origins_[{kind, name}];
    if (!shared) shared = std::make_shared<const Origin>(Origin{name, kind});
    return shared;
  }

  const TensorType& requiredType(Draft& draft) {
    if (!draft.type) draft.type = expressions_.tensorType();
    return *draft.type;
  }

  int numberAfter(std::string_view key) {
    lexer_.expect(key);
    return static_cast<int>(lexer_.takeInteger(0, INT_MAX));
  }

  static DType accumulator(const Draft& draft) {
    if (draft.type) return draft.type->element;
    return accumulatorOf(draft.operands[0]->tensorType().element);
  }

  static void nameAxis(ExpressionParser::AxisNames& axes, const Token& name, Index extent) {
    if (!axes.emplace(name.text, Index::axis(static_cast<int>(axes.size()), extent)).second)
      throw SyntaxError(name, fmt::format("two axes are called '{}'", name.text));
  }

  ExpressionParser::AxisNames resultAxes(const Shape& shape) {
    std::vector<Token> names;
    lexer_.list("(", ")", [&] { names.push_back(lexer_.expect(Token::Kind::Word, "an axis")); });
    if (names.size() != shape.size()) {
      throw CompileError(
          fmt::format("the result has {} axes, but {} are named", shape.size(), names.size()));
    }
    ExpressionParser::AxisNames axes;
    for (const Token& name : names) nameAxis(axes, name, shape[axes.size()]);
    return axes;
  }

  /// The operands are the values that the body loads from, in the order of the text.
  Scalar body(Draft& draft, ExpressionParser::AxisNames axes) {
    lexer_.expect("->");
    return expressions_.body(std::move(axes), [&](const Token& name, Point subscripts) {
      const Value value = lookUp(name);
      const TensorType type = locating(name, [&] { return value->tensorType(); });
      if (subscripts.size() != type.shape.size()) {
        throw SyntaxError(name, fmt::format("{} has {} axes, but {} subscripts", name.text,
                                            type.rank(), subscripts.size()));
      }
      const int operand = std::ranges::find(draft.operands, value) - draft.operands.begin();
      if (operand == std::ssize(draft.operands)) draft.operands.push_back(value);
      return Scalar::load(operand, type.element, std::move(subscripts));
    });
  }

  Attributes constant(Draft& draft) {
    return Constant{text::parseElements(lexer_, requiredType(draft))};
  }

  Attributes map(Draft& draft) {
    const Shape& shape = requiredType(draft).shape;
    return Map{shape, body(draft, resultAxes(shape))};
  }

  Attributes reduce(Draft& draft) {
    const Shape& shape = requiredType(draft).shape;
    ExpressionParser::AxisNames axes = resultAxes(shape);
    const std::optional<Arithmetic> combiner = arithmeticNamed(lexer_.peek().text);
    if (!combiner) lexer_.failExpecting("'add', 'mul', 'min' or 'max'");
    lexer_.take();
    Shape extents;
    lexer_.list("(", ")", [&] {
      const Token name = lexer_.expect(Token::Kind::Word, "an axis");
      lexer_.expect("<");
      nameAxis(axes, name, extents.emplace_back(expressions_.index()));
    });
    return Reduce{shape, *combiner, std::move(extents), body(draft, std::move(axes))};
  }

  Attributes matmul(Draft& draft) {
    draft.operands = operands(2);
    return Matmul{accumulator(draft), parsePrecision()};
  }

  Attributes conv(Draft& draft) {
    draft.operands = operands(2);
    Conv conv{accumulator(draft), {}};
    conv.window.resize(std::max(draft.operands[0]->tensorType().rank() - 2, 0));
    const auto perAxis = [&](std::string_view key, auto WindowAxis::* field, const auto& read) {
      const Token start = lexer_.peek();
      if (!lexer_.accept(key)) return;
      std::vector<decltype(read())> values;
      lexer_.list("[", "]", [&] { values.push_back(read()); });
      if (values.size() != conv.window.size())
        throw SyntaxError(start, fmt::format("{} needs one value for each spatial axis", key));
      for (size_t axis = 0; axis < values.size(); ++axis) conv.window[axis].*field = values[axis];
    };
    const auto positive = [&] { return lexer_.takeInteger(1); };
    const auto index = [&] { return expressions_.index(); };
    perAxis("strides", &WindowAxis::stride, positive);
    perAxis("dilations", &WindowAxis::dilation, positive);
    perAxis("pad_before", &WindowAxis::padBefore, index);
    perAxis("pad_after", &WindowAxis::padAfter, index);
    if (lexer_.accept("groups")) conv.groups = positive();
    conv.precision = parsePrecision();
    return conv;
  }

  Precision parsePrecision() {
    if (!lexer_.accept("precision")) return Precision::F32;
    for (const Precision precision : {Precision::Tf32, Precision::F16, Precision::BF16}) {
      if (lexer_.accept(nameOf(precision))) return precision;
    }
    lexer_.expect("f32");
    return Precision::F32;
  }

  Attributes serial(Draft& draft) {
    std::vector<Token> names;
    lexer_.list("(", ")",
                [&] { draft.operands.push_back(lookUp(names.emplace_back(valueName()))); });
    return Serial{std::make_shared<const SerialProgram>(
        text::parseSerial(names, draft.operands, lexer_, expressions_))};
  }

  Attributes concat(Draft& draft) {
    draft.operands = operands();
    return Concat{numberAfter("axis")};
  }

  Attributes update(Draft& draft) {
    draft.operands = operands();
    const int axis = numberAfter("axis");
    lexer_.expect("size");
    const Shape size = expressions_.shape();
    if (size.size() != 1) throw CompileError("an update has one size");
    return Update{axis, size.front(), lexer_.accept("wraps")};
  }

  Attributes split(Draft& draft) {
    draft.operands = operands();
    const int axis = numberAfter("axis");
    lexer_.expect("sizes");
    return Split{axis, expressions_.shape()};
  }

  /// An operation that has nothing but operands.
  template <class Kind>
  Attributes plain(Draft& draft) {
    draft.operands = operands();
    return Kind{};
  }

  Attributes getItem(Draft& draft) {
    draft.operands = operands(1);
    return GetItem{numberAfter("field")};
  }

  template <class Kind>
  Attributes call(Draft& draft) {
    lexer_.expect("@");
    const std::string name = lexer_.takeName();
    const auto callee = functions_.find(name);
    if (callee == functions_.end())
      throw CompileError(fmt::format("@{} is not defined before this call", name));
    draft.operands = operands();
    return Kind{callee->second};
  }

  Attributes lambda(Draft& draft) {
    std::vector<Token> names;
    std::vector<Type> types;
    lexer_.list("(", ")", [&] {
      names.push_back(valueName());
      lexer_.expect(":");
      types.push_back(expressions_.type());
    });
    draft.regions.push_back(region(names, types));
    return Lambda{};
  }

  Attributes invoke(Draft& draft) {
    const Value function = lookUp(valueName());
    draft.operands = operands();
    draft.operands.insert(draft.operands.begin(), function);
    return Invoke{};
  }

  Attributes check(Draft& /*draft*/) {
    const Index condition = expressions_.condition();
    lexer_.expect(",");
    return Check{condition, lexer_.takeString()};
  }

  Attributes bindDim(Draft& draft) {
    const Index symbol = expressions_.introducedSymbol();
    lexer_.expect("=");
    draft.operands = {lookUp(valueName())};
    return BindDim{symbol};
  }

  /// `open(SYMBOL = [RESULT, AXIS], ...)`, or nothing.
  std::vector<DynamicSize> openSizes() {
    std::vector<DynamicSize> open;
    if (!lexer_.accept("open")) return open;
    lexer_.list("(", ")", [&] {
      const Index symbol = expressions_.introducedSymbol();
      lexer_.expect("=");
      const int result = numberAfter("[");
      open.push_back({result, numberAfter(","), symbol});
      lexer_.expect("]");
    });
    return open;
  }

  Attributes branch(Draft& draft) {
    draft.operands = operands();
    If attributes{openSizes()};
    draft.regions.push_back(region());
    lexer_.expect("else");
    draft.regions.push_back(region());
    return attributes;
  }

  Attributes loop(Draft& draft) {
    std::vector<Token> names;
    lexer_.list("(", ")", [&] {
      names.push_back(valueName());
      lexer_.expect("=");
      draft.operands.push_back(lookUp(valueName()));
    });
    lexer_.expect("for");
    const Index counter = expressions_.introducedSymbol();
    lexer_.expect("<");
    const Index trips = expressions_.index();
    const bool conditional = lexer_.accept("while");
    if (conditional && (names.empty() || !lexer_.accept(names[0].text)))
      lexer_.failExpecting("the first carried value");
    const std::vector<DynamicSize> open = openSizes();
    draft.regions.push_back(region(names, withOpenSizes(typesOf(draft.operands), open)));
    return Loop{trips, counter, conditional, open};
  }

  Lexer& lexer_;
  ExpressionParser& expressions_;
  const FunctionTable& functions_;
  Builder builder_{Builder::Folding::Off};
  /// The values in scope, and their names in the order of definition.
  std::unordered_map<std::string_view, Value> values_;
  std::vector<std::string_view> defined_;
  std::map<std::pair<std::string, std::string>, OriginPtr> origins_;
};

void parseVersion(Lexer& lexer) {
  if (!lexer.accept("onnx2so") || !lexer.accept("ir"))
    lexer.failExpecting(fmt::format("the line 'onnx2so ir {}'", text::kVersion));
  const Token start = lexer.peek();
  if (const int64_t version = lexer.takeInteger(1); version > text::kVersion) {
    throw SyntaxError(
        start, fmt::format("this text has version {}, and this onnx2so reads up to {}", version,
                           text::kVersion));
  }
}

}  // namespace

Module parseModule(std::string_view text) {
  Lexer lexer(text);
  ExpressionParser expressions(lexer);
  FunctionTable functions;
  Module module;
  parseVersion(lexer);
  while (!module.main || !lexer.at(Token::Kind::End)) {
    if (lexer.accept("symbol")) {
      expressions.symbolDeclaration();
      continue;
    }
    const Token start = lexer.peek();
    module = locating(start, [&] { return FunctionParser(lexer, expressions, functions).parse(); });
    if (!functions.emplace(module.main->name, module.main).second)
      throw SyntaxError(start, fmt::format("@{} is defined twice", module.main->name));
    module.interface = text::parseInterface(lexer, expressions);
    if (module.interface) lexer.expect(Token::Kind::End, "the end of the text");
  }
  if (const std::optional<std::string> fault = findFault(module)) throw CompileError(*fault);
  return module;
}

}  // namespace onnx2so::ir
