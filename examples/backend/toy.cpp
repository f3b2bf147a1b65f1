// The compile-time half of a back end that takes products of two matrices, with a Relu if one
// follows. A real one lies in codegen/offload/NAME/, as dnnl/ does and, for a GPU, cublas/.

#include "codegen/offload/backend.h"

namespace onnx2so::codegen::toy {
namespace {

/// A pattern is an anchor, the steps of an epilogue, and a function that may decline a match. A
/// step sees a run of elementwise operations as one formula, however many nodes spell it.
std::vector<ir::Pattern> patterns() {
  using Text = std::optional<std::string>;
  const auto relu = [](const ir::Operation&, const ir::Link& link) -> Text {
    const ir::Scalar x = link.subject(), zero = ir::Scalar::integer(x.type(), 0);
    return link.formula == apply(ir::Arithmetic::Max, x, zero) ? Text("relu") : std::nullopt;
  };
  const auto decline = [](const ir::Match& match) -> Text {
    for (const ir::Value operand : match.anchor().operands) {
      const ir::TensorType& type = operand->tensorType();
      if (type.element != ir::DType::F32 || type.rank() != 2) return "it is not on f32 matrices";
    }
    return std::nullopt;
  };
  return {{"toy.matmul", &ir::Operation::is<ir::Matmul>, {relu}, decline}};
}

/// What the run-time part reads, from the library's constant data.
struct Product {
  int32_t firstDim;
  bool hasRelu;
  // And where its tensors are.
};
struct Description {
  runtime::Table<Product> products;
};

/// Gives the sizes that the run-time part is passed, which may be symbolic. A call's buffers are
/// `region.operands`, and then the results of `region.function`.
std::vector<ir::Index> generate(const OffloadedRegion& region, Image& image, const void*& written) {
  Description& description = image.create<Description>(written);
  std::vector<ir::Index> dims;
  for (const ir::Match& match : region.matches) {
    Product& product = image.append(description.products);
    product.firstDim = static_cast<int32_t>(dims.size());
    product.hasRelu = match.links[0].has_value();
    const ir::Shape& left = match.anchor().operands[0]->tensorType().shape;
    dims.insert(dims.end(), {left[0], left[1], match.anchor().tensorType().shape[1]});
  }
  return dims;
}

}  // namespace

/// The run-time part is runtime.cpp in the back end's folder. It defines the functions of
/// runtime/offload.h, as
///
///     extern "C" const runtime::Backend onnx2so_backend_toy = {open, run, close};
///
/// and reaches its library with dlopen. The build offers its objects as
/// codegen/offload/toy/x86_64.inc and aarch64.inc, for `runtimeObject` to return.
Backend row(decltype(Backend::runtimeObject) runtimeObject) {
  return {"toy", patterns, generate, runtimeObject};
}

}  // namespace onnx2so::codegen::toy
