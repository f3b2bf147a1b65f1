#include "ir/text/interface_text.h"

#include <fmt/format.h>

#include <climits>

#include "ir/text/literal.h"

namespace onnx2so::ir::text {
namespace {

std::string printContainer(std::string_view role, const Container& container,
                           ExpressionPrinter& expressions) {
  return fmt::format(
      "{} {} is {}{}{}{}{}\n", role, text::quoted(container.name),
      container.isOptional ? "optional " : "", container.isSequence ? "sequence" : "tensor",
      container.holdsStrings ? " of strings" : "",
      container.hasTable() ? fmt::format(" [{}]", expressions.print(container.itemShape)) : "",
      container.hasDefault ? " with default" : "");
}

Container parseContainer(Lexer& lexer, ExpressionParser& expressions) {
  Container container{lexer.takeName()};
  lexer.expect("is");
  container.isOptional = lexer.accept("optional");
  container.isSequence = !lexer.accept("tensor");
  if (container.isSequence) lexer.expect("sequence");
  container.holdsStrings = lexer.at("of") || !container.hasTable();
  if (container.holdsStrings) {
    lexer.expect("of");
    lexer.expect("strings");
  }
  if (container.hasTable()) container.itemShape = expressions.shape();
  container.hasDefault = container.isOptional && !container.isSequence && lexer.accept("with");
  if (container.hasDefault) lexer.expect("default");
  return container;
}

std::string printClasses(const ClassLabels& classes) {
  std::vector<std::string> labels;
  for (const int64_t label : classes.integers) labels.push_back(std::to_string(label));
  for (const std::string& label : classes.strings) labels.push_back(text::quoted(label));
  return fmt::format("classes {} are [{}]\n", text::quoted(classes.output),
                     fmt::join(labels, ", "));
}

ClassLabels parseClasses(Lexer& lexer) {
  ClassLabels classes{lexer.takeName()};
  lexer.expect("are");
  lexer.list("[", "]", [&] {
    if (!classes.strings.empty() || (classes.integers.empty() && lexer.at(Token::Kind::String))) {
      classes.strings.push_back(lexer.takeString());
    } else {
      classes.integers.push_back(lexer.takeInteger());
    }
  });
  return classes;
}

}  // namespace

std::string printInterface(const Interface& interface, ExpressionPrinter& expressions) {
  std::string lines;
  for (const Container& input : interface.inputContainers)
    lines += printContainer("input", input, expressions);
  for (const Container& output : interface.outputContainers)
    lines += printContainer("output", output, expressions);
  for (const auto& [input, output, growsAlong, window, sharing] : interface.state) {
    lines += fmt::format("state {} from {}", text::quoted(input), text::quoted(output));
    if (growsAlong) lines += fmt::format(" along {}", *growsAlong);
    if (window > 0) lines += fmt::format(" window {}", window);
    if (sharing) lines += sharing->isOverwritten ? " shared overwritten" : " shared";
    if (sharing && sharing->axis) lines += fmt::format(" axis {}", *sharing->axis);
    lines += '\n';
  }
  for (const ClassLabels& classes : interface.classes) lines += printClasses(classes);
  return lines;
}

std::shared_ptr<const Interface> parseInterface(Lexer& lexer, ExpressionParser& expressions) {
  Interface interface;
  while (true) {
    if (lexer.accept("input")) {
      interface.inputContainers.push_back(parseContainer(lexer, expressions));
    } else if (lexer.accept("output")) {
      interface.outputContainers.push_back(parseContainer(lexer, expressions));
    } else if (lexer.accept("state")) {
      State& state = interface.state.emplace_back();
      state.input = lexer.takeName();
      lexer.expect("from");
      state.output = lexer.takeName();
      if (lexer.accept("along")) state.growsAlong = lexer.takeInteger(0, INT_MAX);
      if (state.growsAlong && lexer.accept("window")) state.window = lexer.takeInteger(1, INT_MAX);
      if (!lexer.accept("shared")) continue;
      state.sharing = {.isOverwritten = lexer.accept("overwritten")};
      if (lexer.accept("axis")) state.sharing->axis = lexer.takeInteger(0, INT_MAX);
    } else if (lexer.accept("classes")) {
      interface.classes.push_back(parseClasses(lexer));
    } else {
      return interface.empty() ? nullptr : std::make_shared<const Interface>(std::move(interface));
    }
  }
}

}  // namespace onnx2so::ir::text
