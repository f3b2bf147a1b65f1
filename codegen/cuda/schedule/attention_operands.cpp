#include "codegen/cuda/schedule/attention_operands.h"

#include "codegen/cuda/schedule/online_softmax.h"

namespace onnx2so::codegen::cuda {
namespace {

using namespace ir;

Matrix queriesOf(const AttentionForm& attention, Scalar element, const Point& head) {
  const auto locate = [=](Index row, const Point& k) {
    return pointOfHead(head, {row, 0, 0, k[0]});
  };
  return {element, {}, attention.output.stage->type.shape.rbegin()[1], {attention.depth}, locate};
}

Matrix keysOf(const AttentionForm& attention, Scalar element, const Point& head) {
  const auto locate = [=](Index key, const Point& k) {
    return pointOfHead(head, {0, 0, key, k[0]});
  };
  return {element, {}, attention.keys, {attention.depth}, locate};
}

Matrix valuesOf(const AttentionForm& attention, const Point& head) {
  const auto locate = [=](Index column, const Point& key) {
    return pointOfHead(head, {0, column, key[0]});
  };
  return {*attention.output.weight,
          {},
          attention.output.stage->type.shape.back(),
          {attention.keys},
          locate};
}

}  // namespace

AttentionOperands::AttentionOperands(const KernelForm& form, const AttentionForm& attention,
                                     Scalar query, Scalar key, const Instruction* mma,
                                     const Point& head)
    : queries(form, queriesOf(attention, query, head), mma),
      keys(form, keysOf(attention, key, head), mma),
      values(form, valuesOf(attention, head), mma) {}

}  // namespace onnx2so::codegen::cuda
