// The caller's tensors, and what can be checked of them without knowing the model's dimensions.
#pragma once

#include "runtime/heap.h"
#include "runtime/plan.h"
#include "runtime/text.h"

namespace onnx2so::runtime {

/// The struct's size in the first release. Later fields may be read only where they are present.
constexpr size_t kFirstTensorSize = offsetof(onnx2so_tensor, item_count) + sizeof(size_t);

/// Stands for an input that a call leaves out.
constexpr onnx2so_tensor kAbsent = {.struct_size = sizeof kAbsent, .kind = ONNX2SO_KIND_NONE};

/// The caller's array of inputs or outputs, whose entries may be longer than this runtime's struct.
template <typename Tensor>
struct TensorArray {
  Tensor* first;
  size_t count;

  Tensor& operator[](int64_t index) const {
    if constexpr (__is_const(Tensor)) {
      if (static_cast<size_t>(index) >= count) return kAbsent;
    }
    const uintptr_t address = reinterpret_cast<uintptr_t>(first) + index * first->struct_size;
    return *reinterpret_cast<Tensor*>(address);
  }
};
using Inputs = TensorArray<const onnx2so_tensor>;
using Outputs = TensorArray<onnx2so_tensor>;

/// Checks one input's type and rank.
onnx2so_status checkInput(const onnx2so_tensor_info& info, const onnx2so_tensor& input,
                          Text& error);
/// Checks the counts and the structs of a call to a model that has sequences or optionals.
onnx2so_status checkModelPorts(const Plan& plan, Inputs inputs, Outputs outputs, Text& error);
/// The same for one that has strings.
onnx2so_status checkStringPorts(const Plan& plan, Inputs inputs, Outputs outputs, Text& error);
/// Checks the counts, the structs, and the inputs' types and ranks.
onnx2so_status checkSignature(const Plan& plan, Inputs inputs, Outputs outputs, Text& error);

struct CallTensors {
  Inputs inputs;
  Outputs outputs;
};

/// The buffers of the latest call.
class LastBuffers {
 public:
  LastBuffers(const Plan& plan, Carver& carver)
      : buffers_(carver.take<Buffer>(plan.inputs.size + plan.outputs.size)) {}

  /// Gives whether `call`, whose signature is right, has the same ones.
  bool update(CallTensors call);

 private:
  struct Buffer {
    const void* data;
    size_t bytes;
    int32_t memory;

    bool operator==(const Buffer&) const = default;
  };

  Buffer* buffers_;
};

/// What a run writes besides the caller's buffers.
struct OwnMemory {
  Extent workspace;
  const Heap& heap;
};

/// Before a run, the outputs whose size depends on data cannot be checked.
enum class Moment : uint8_t { BeforeRun, AfterRun };

/// Checks that each of the caller's buffers is large enough for `dims`, and that nothing that the
/// run writes, be it an output or the context's own memory, overlaps another of them.
onnx2so_status checkBuffers(const Plan& plan, const int64_t* dims, CallTensors call, Moment moment,
                            OwnMemory own, Text& error);

/// Fails unless `size` is from the least that `info` allows on `axis` to `most`. `role` is what the
/// message calls the tensor.
inline onnx2so_status checkSize(const char* role, const onnx2so_tensor_info& info, int32_t axis,
                                int64_t size, int64_t most, Text& error) {
  const int64_t least = info.min_shape[axis];
  if (least <= size && size <= most) return ONNX2SO_OK;
  const char* bound = size < least ? "at least " : "at most ";
  return error.fail(ONNX2SO_ERROR_SHAPE, role, " '", info.name, "' must have size ",
                    least == most ? "" : bound, size < least ? least : most, " on axis ", axis,
                    ", but it has size ", size);
}

}  // namespace onnx2so::runtime
