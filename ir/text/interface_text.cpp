#include "ir/text/interface_text.h"

#include <fmt/format.h>

#include <climits>

#include "ir/text/literal.h"

namespace onnx2so::ir::text {
namespace {

std::string printContainer(std::string_view role, const Container& container,
                           ExpressionPrinter& expressions) {
  return fmt::format("{} {} is {}{} [{}]\n", role, text::quoted(container.name),
                     container.isOptional ? "optional " : "",
                     container.isSequence ? "sequence" : "tensor",
                     expressions.print(container.itemShape));
}

Container parseContainer(Lexer& lexer, ExpressionParser& expressions) {
  Container container{lexer.takeName()};
  lexer.expect("is");
  container.isOptional = lexer.accept("optional");
  container.isSequence = !container.isOptional || !lexer.accept("tensor");
  if (container.isSequence) lexer.expect("sequence");
  container.itemShape = expressions.shape();
  return container;
}

}  // namespace

std::string printInterface(const Interface& interface, ExpressionPrinter& expressions) {
  std::string lines;
  for (const Container& input : interface.inputContainers)
    lines += printContainer("input", input, expressions);
  for (const Container& output : interface.outputContainers)
    lines += printContainer("output", output, expressions);
  for (const auto& [input, output, growsAlong] : interface.state) {
    lines += fmt::format("state {} from {}{}\n", text::quoted(input), text::quoted(output),
                         growsAlong ? fmt::format(" along {}", *growsAlong) : "");
  }
  return lines;
}

std::shared_ptr<const Interface> parseInterface(Lexer& lexer, ExpressionParser& expressions) {
  Interface interface;
  for (bool isEmpty = true;; isEmpty = false) {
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
    } else {
      return isEmpty ? nullptr : std::make_shared<const Interface>(std::move(interface));
    }
  }
}

}  // namespace onnx2so::ir::text
