#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/expr/index.h"

namespace onnx2so::codegen::cuda {

/// The text of a function's nested blocks, with the indices that it needs. Each part of an index is
/// computed once, in the outermost block that knows its variables, and in 32 bits if its bounds
/// allow that, since a GPU has no wider registers.
class IndexPrinter {
 public:
  /// "i32" or "i64".
  static const char* typeOf(ir::Index index);

  void addLine(const std::string& line) { addLine(blocks_.size() - 1, line); }
  /// Gives the lines that `print` adds to a new block, for the caller to put braces around.
  std::string nested(const std::function<void()>& print);
  void addLines(const std::string& lines) { blocks_.back().text += lines; }

  /// Gives a name to `variable`, which the caller defines for the innermost block.
  std::string declare(ir::Index variable);
  /// A name or a number.
  std::string valueOf(ir::Index index);

 private:
  struct Block {
    std::string text;
    std::unordered_map<ir::Index, std::string> names;
  };

  void addLine(size_t depth, const std::string& line);
  size_t depthOf(ir::Index index) const;
  std::string formulaOf(ir::Index index);
  std::string formulaOf(const ir::Atom& atom);
  std::string infix(ir::Index result, ir::Index a, char sign, ir::Index b);

  std::vector<Block> blocks_{1};
  std::unordered_map<const ir::Atom*, size_t> depths_;
  int names_ = 0;
};

}  // namespace onnx2so::codegen::cuda
