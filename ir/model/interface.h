// How the parameters and results of `main`, which are all tensors, make up the model's inputs and
// outputs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/module.h"

namespace onnx2so::ir {

/// An input or output that is a sequence of tensors, an optional, or holds strings. It takes up
/// consecutive parameters or results, of which the first has its name:
///
///     bytes     u8[n]                only for strings; see below
///     data      T[total]             the elements of all the items, one item after another
///     table     i64[n, 1 + rank]     for each item, where it starts in `data`, and then its sizes;
///                                    those that an item of a lower rank lacks are -1
///     present   bool[]               only for an optional; if it is false, there are no items
///
/// An optional tensor that is present has one item.
///
/// A string is an i64 span of `bytes`, `offset << 32 | length`. The `bytes` of an input are never
/// empty. A plain tensor of strings has no table, and its `data` has its shape.
struct Container {
  /// Counted from `data`.
  enum Part : uint8_t { Data, Table, Present };

  std::string name;
  bool isSequence = true;
  bool isOptional = false;
  /// Each item of an input has this shape. Its symbols only name and bound the sizes: they are not
  /// bound, and may stand for another size in each item. No item of an output has a higher rank.
  Shape itemShape{};
  bool holdsStrings = false;
  /// Whether it is an optional tensor only so that a call may leave it out. The model has a plain
  /// tensor there, with an initializer. Such inputs come after the others.
  bool hasDefault = false;

  static Container ofStrings(std::string name) {
    return {.name = std::move(name), .isSequence = false, .holdsStrings = true};
  }

  bool hasTable() const { return isSequence || isOptional; }
  /// Counted from `data`.
  int partCount() const { return 1 + int{hasTable()} + int{isOptional}; }
};

/// The classes that the columns of an output stand for, where the model has a list of maps from
/// classes to scores. One of the two lists is empty.
struct ClassLabels {
  std::string output;
  std::vector<int64_t> integers{};
  std::vector<std::string> strings{};
};

/// An input that each run takes from an output of the run before it. The model has neither.
struct State {
  /// How state is kept that other entries of the library have too.
  struct Sharing {
    /// All of them store this axis outermost, or else are row-major.
    std::optional<int> axis{};
    /// Whether the input only stands in its place, since a run gives the state a new value.
    bool isOverwritten = false;
  };

  std::string input;
  std::string output;
  /// If the output is the input with more at the end of one axis or written along it, as a KV cache
  /// is: that axis. Both then have `outermost` as their layout, and share their storage. Shared
  /// state has its axis and that layout in any case. GrowStateInPlace sets this and `window`.
  std::optional<int> growsAlong{};
  /// If it is positive, the next run takes only so many of the output's last positions.
  int64_t window = 0;
  std::optional<Sharing> sharing{};
};

struct Interface {
  /// Any other parameter or result is a tensor of its own.
  std::vector<Container> inputContainers{};
  std::vector<Container> outputContainers{};
  /// The last parameters of `main`, and its last results, in this order.
  std::vector<State> state{};
  std::vector<ClassLabels> classes{};

  bool empty() const {
    return inputContainers.empty() && outputContainers.empty() && state.empty() && classes.empty();
  }
};

/// An input or output of the model.
struct ModelPort {
  /// The position of its first parameter or result.
  int first;
  /// Null for a tensor of numbers.
  const Container* container;

  bool holdsStrings() const { return container != nullptr && container->holdsStrings; }
  bool hasTable() const { return container != nullptr && container->hasTable(); }
  bool hasDefault() const { return container != nullptr && container->hasDefault; }
  /// The position of the tensor that has its elements.
  int data() const { return first + int{holdsStrings()}; }
  int end() const { return data() + (container != nullptr ? container->partCount() : 1); }
};

/// In the model's order. They point into the module's interface.
std::vector<ModelPort> inputPortsOf(const Module& module);
std::vector<ModelPort> outputPortsOf(const Module& module);
std::span<const State> stateOf(const Module& module);
std::span<const ClassLabels> classLabelsOf(const Module& module);

/// The positions in `main` of the parameter and the result that are state number `which`.
struct StatePlace {
  int parameter;
  int result;
};
StatePlace placeOfState(const Module& module, int which);

/// Whether a tensor of the first type may be one of the second too.
bool mayFeed(const TensorType& output, const TensorType& input);

/// Stores `axis` outermost and the others in their order, so that a tensor that gets longer along
/// it keeps its elements where they are.
Layout outermost(const Shape& shape, int axis);

/// Throws CompileError unless `main` has the parameters and results that the interface describes.
void checkInterface(const Module& module);

}  // namespace onnx2so::ir
