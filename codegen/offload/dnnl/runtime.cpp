// Runs a region as a list of oneDNN's primitives, which is made when the sizes change.
//
// Each primitive chooses its layouts, and a tensor stays as it was written until one wants another.
// So a chain of convolutions is reordered only where it enters and leaves the region. Tensors lie
// in blocks of the context's scratch, and a block is used again once its tensor is dead.
// That scratch and the reordered weights come from the context's allocator, and are no part of the
// workspace that `prepare` reports.
//
// oneDNN runs on the context's number of threads, but they are OpenMP's, even if the context has a
// `parallel_for`, and they do not survive a fork. The last bits of a result may vary with their
// number. A maximum or an activation may drop a NaN, or turn an infinity into the largest float.

#include "codegen/offload/dnnl/api.h"
#include "codegen/offload/dnnl/description.h"
#include "runtime/offload.h"

namespace onnx2so::codegen::dnnl {
namespace {

using namespace runtime;
using Layout = dnnl_memory_desc_t;

struct Place {
  enum class Kind : int32_t { Buffer, Block, Fixed };

  Kind kind;
  int32_t index = 0;
  const void* fixed = nullptr;
};

struct Operand {
  Layout layout;
  Place place;
};

struct Action {
  static constexpr int kMaxArguments = 5;

  dnnl_primitive_t primitive;
  int count;
  dnnl_exec_arg_t arguments[kMaxArguments];
  Place places[kMaxArguments];
};

/// A node may reorder its source, its residual and its result.
constexpr int64_t kActionsPerNode = 4;

struct Block {
  int64_t offset, bytes;
  bool isTaken;
};

/// Block 0 is every primitive's scratchpad: oneDNN's own would tie it to the thread that made it.
constexpr Place kScratchpad{Place::Kind::Block, 0};

/// A node's weights, scaled and in the layout that its primitive last wanted.
struct Weights {
  Layout layout;
  void* data;
};

struct Sizes {
  int rank = 0;
  dnnl_dims_t of{};

  void push(int64_t size) { of[rank++] = size; }
  int64_t product() const {
    int64_t count = 1;
    for (int k = 0; k < rank; ++k) count *= of[k];
    return count;
  }
};

/// Destroys one of oneDNN's objects at the end of a scope.
template <class Handle>
struct Scoped : Pinned {
  explicit Scoped(dnnl_status_t (*destroy)(Handle)) : destroy(destroy) {}
  ~Scoped() {
    if (handle != nullptr) destroy(handle);
  }

  Handle handle = nullptr;
  dnnl_status_t (*destroy)(Handle);
};

/// Functions that give a bool give false after a failure, whose cause is then in `status_`.
class Region : Pinned {
 public:
  Region(const Description& description, const onnx2so_options& options, const Api& api,
         Carver& carver)
      : description_(description),
        options_(options),
        api_(api),
        dims_(carver.take<int64_t>(description.dimCount)),
        tensors_(carver.take<Operand>(description.tensors.size)),
        blocks_(carver.take<Block>(blockCount())),
        weights_(carver.take<Weights>(description.nodes.size)),
        actions_(carver.take<Action>(description.nodes.size * kActionsPerNode)),
        ownBytes_(alignUp<size_t>(carver.used(), kAlignment)) {}

  size_t ownBytes() const { return ownBytes_; }

  bool start() {
    return check(api_.engine_create(&engine_, dnnl_cpu, 0)) &&
           check(api_.stream_create(&stream_, engine_, dnnl_stream_default_flags));
  }

  void destroy() {
    dropActions(0);
    for (int64_t node = 0; node < description_.nodes.size; ++node) release(weights_[node]);
    if (stream_ != nullptr) api_.stream_destroy(stream_);
    if (engine_ != nullptr) api_.engine_destroy(engine_);
    options_.release(options_.allocator_data, this, ownBytes_);
  }

  /// OpenMP's thread count belongs to the calling thread, which gets its own back.
  onnx2so_status run(void* const* buffers, const int64_t* dims, Heap& heap, Text& error) {
    buffers_ = buffers;
    heap_ = &heap;
    const int theirs = api_.setThreads != nullptr ? api_.getThreads() : 0;
    if (theirs != 0) api_.setThreads(options_.threads);
    const bool succeeded =
        (isPreparedFor(dims) || prepare(dims)) && execute(0, blocks_[blockCount() - 1]);
    if (theirs != 0) api_.setThreads(theirs);
    if (succeeded) return ONNX2SO_OK;
    if (status_ == dnnl_out_of_memory) {
      return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory in a region that oneDNN runs");
    }
    return error.fail(ONNX2SO_ERROR_UNSUPPORTED,
                      "oneDNN cannot run a region at these sizes (status ",
                      static_cast<int32_t>(status_), "); compile the model without --offload");
  }

 private:
  bool check(dnnl_status_t status) { return (status_ = status) == dnnl_success; }
  bool checkAllocated(const void* memory) {
    return check(memory != nullptr ? dnnl_success : dnnl_out_of_memory);
  }

  // Running

  bool isPreparedFor(const int64_t* dims) const {
    for (int64_t k = 0; k < description_.dimCount; ++k) {
      if (dims[k] != dims_[k]) return false;
    }
    return isPrepared_;
  }

  /// Runs the actions from `first` on, which use the blocks up to `last`.
  bool execute(int64_t first, const Block& last) {
    scratch_ = heap_->scratch(max(last.offset + last.bytes, kAlignment));
    if (!checkAllocated(scratch_)) return false;
    for (int64_t k = first; k < actionCount_; ++k) {
      if (!execute(actions_[k])) return false;
    }
    return check(api_.stream_wait(stream_));
  }

  bool execute(const Action& action) {
    for (int k = 0; k < action.count; ++k) {
      void* data = const_cast<void*>(addressOf(action.places[k]));
      if (!check(api_.memory_set_data_handle(action.arguments[k].memory, data))) return false;
    }
    return check(api_.primitive_execute(action.primitive, stream_, action.count, action.arguments));
  }

  const void* addressOf(Place place) const {
    if (place.kind == Place::Kind::Block) return scratch_ + blocks_[place.index].offset;
    return place.kind == Place::Kind::Buffer ? buffers_[place.index] : place.fixed;
  }

  // Layouts and storage

  Sizes sizesOf(int32_t tensor) const {
    Sizes sizes;
    for (const int32_t dim : description_.tensors[tensor].shape) sizes.push(dims_[dim]);
    return sizes;
  }

  Layout rowMajor(const Sizes& sizes) const {
    Layout layout{};
    api_.memory_desc_init_by_strides(&layout, sizes.rank, sizes.of, dnnl_f32, nullptr);
    return layout;
  }

  Layout anyLayout(const Sizes& sizes) const {
    Layout layout{};
    api_.memory_desc_init_by_tag(&layout, sizes.rank, sizes.of, dnnl_f32, dnnl_format_tag_any);
    return layout;
  }

  bool isSame(const Layout& a, const Layout& b) const {
    return api_.memory_desc_equal(&a, &b) != 0;
  }
  int64_t bytesOf(const Layout& layout) const {
    return alignUp(static_cast<int64_t>(api_.memory_desc_get_size(&layout)), kAlignment);
  }

  /// Besides the tensors: the scratchpad, and a reordered source.
  int64_t blockCount() const { return description_.tensors.size + 2; }

  Operand inBlock(const Layout& layout) {
    int32_t index = kScratchpad.index + 1;
    while (blocks_[index].isTaken) ++index;
    blocks_[index] = {0, max(blocks_[index].bytes, bytesOf(layout)), true};
    return {layout, {Place::Kind::Block, index}};
  }

  void vacate(Place place) {
    if (place.kind == Place::Kind::Block) blocks_[place.index].isTaken = false;
  }

  void release(Weights& weights) {
    if (weights.data != nullptr) {
      options_.release(options_.allocator_data, weights.data, bytesOf(weights.layout));
    }
    weights.data = nullptr;
  }

  bool allocate(Weights& weights, const Layout& layout) {
    weights = {layout, options_.allocate(options_.allocator_data, bytesOf(layout), kAlignment)};
    return checkAllocated(weights.data);
  }

  // Actions

  void dropActions(int64_t kept) {
    while (actionCount_ > kept) {
      Action& action = actions_[--actionCount_];
      while (action.count > 0) api_.memory_destroy(action.arguments[--action.count].memory);
      api_.primitive_destroy(action.primitive);
    }
  }

  bool addAction(const_dnnl_primitive_desc_t chosen) {
    if (!check(api_.primitive_create(&actions_[actionCount_].primitive, chosen))) return false;
    ++actionCount_;
    const Layout& scratchpad = layoutIn(chosen, dnnl_query_scratchpad_md);
    if (bytesOf(scratchpad) == 0) return true;
    blocks_[kScratchpad.index].bytes = max(blocks_[kScratchpad.index].bytes, bytesOf(scratchpad));
    return addArgument(DNNL_ARG_SCRATCHPAD, {scratchpad, kScratchpad});
  }

  bool addArgument(int role, const Operand& operand) {
    Action& action = actions_[actionCount_ - 1];
    dnnl_memory_t memory = nullptr;
    if (!check(api_.memory_create(&memory, &operand.layout, engine_, nullptr))) return false;
    action.arguments[action.count] = {role, memory};
    action.places[action.count++] = operand.place;
    return true;
  }

  const Layout& layoutIn(const_dnnl_primitive_desc_t chosen, dnnl_query_t what) const {
    return *api_.primitive_desc_query_md(chosen, what, 0);
  }

  bool makeAttributes(Scoped<dnnl_primitive_attr_t>& attributes) {
    return check(api_.primitive_attr_create(&attributes.handle)) &&
           check(api_.primitive_attr_set_scratchpad_mode(attributes.handle,
                                                         dnnl_scratchpad_mode_user));
  }

  bool addReorder(const Operand& from, const Operand& to) {
    Scoped attributes(api_.primitive_attr_destroy);
    Scoped chosen(api_.primitive_desc_destroy);
    return makeAttributes(attributes) &&
           check(api_.reorder_primitive_desc_create(&chosen.handle, &from.layout, engine_,
                                                    &to.layout, engine_, attributes.handle)) &&
           addAction(chosen.handle) && addArgument(DNNL_ARG_FROM, from) &&
           addArgument(DNNL_ARG_TO, to);
  }

  // Preparing

  bool prepare(const int64_t* dims);
  bool addNode(int32_t number);
  bool describe(const Node& node, const Layout& bias, Scoped<dnnl_primitive_desc_t>& chosen);
  bool prepareWeights(int32_t number, const Layout& wanted, Operand& operand);
  Sizes weightSizesOf(const Node& node) const;

  const Description& description_;
  const onnx2so_options& options_;
  const Api api_;
  int64_t* const dims_;
  Operand* const tensors_;
  Block* const blocks_;
  Weights* const weights_;
  Action* const actions_;
  const size_t ownBytes_;

  dnnl_engine_t engine_ = nullptr;
  dnnl_stream_t stream_ = nullptr;
  dnnl_status_t status_ = dnnl_success;
  int64_t actionCount_ = 0;
  bool isPrepared_ = false;
  // Of the current call.
  void* const* buffers_ = nullptr;
  char* scratch_ = nullptr;
  Heap* heap_ = nullptr;
};

/// A matmul takes all the axes but the last as its rows.
Sizes asMatrix(const Sizes& sizes) {
  const int64_t columns = sizes.of[sizes.rank - 1];
  return {2, {sizes.product() / columns, columns}};
}

bool Region::prepare(const int64_t* dims) {
  isPrepared_ = false;
  dropActions(0);
  for (int64_t k = 0; k < description_.dimCount; ++k) dims_[k] = dims[k];
  for (int64_t k = 0; k < blockCount(); ++k) blocks_[k] = {};
  for (int32_t k = 0; k < description_.tensors.size; ++k) {
    tensors_[k] = {rowMajor(sizesOf(k)), {Place::Kind::Buffer, description_.tensors[k].buffer}};
  }
  for (int32_t node = 0; node < description_.nodes.size; ++node) {
    // All that reads an empty tensor is empty too.
    if (sizesOf(description_.nodes[node].result).product() != 0 && !addNode(node)) return false;
  }
  for (int64_t k = 1; k < blockCount(); ++k) {
    blocks_[k].offset = blocks_[k - 1].offset + blocks_[k - 1].bytes;
  }
  return isPrepared_ = true;
}

Sizes Region::weightSizesOf(const Node& node) const {
  const Sizes source = sizesOf(node.source), result = sizesOf(node.result);
  if (node.kind == Node::Kind::Matmul) return {2, {asMatrix(source).of[1], asMatrix(result).of[1]}};
  Sizes sizes;
  if (node.groups > 1) sizes.push(node.groups);
  sizes.push(result.of[1] / node.groups);
  sizes.push(source.of[1] / node.groups);
  for (const Axis& axis : node.window) sizes.push(dims_[axis.taps]);
  return sizes;
}

/// Has oneDNN choose an implementation, and with it the layouts that are left open.
bool Region::describe(const Node& node, const Layout& bias, Scoped<dnnl_primitive_desc_t>& chosen) {
  Scoped attributes(api_.primitive_attr_destroy);
  Scoped epilogue(api_.post_ops_destroy);
  if (!makeAttributes(attributes) || !check(api_.post_ops_create(&epilogue.handle)) ||
      (node.residual != kNone && !check(api_.post_ops_append_sum(epilogue.handle, 1))) ||
      (node.activation != dnnl_alg_kind_undef &&
       !check(api_.post_ops_append_eltwise(epilogue.handle, 1, node.activation, node.alpha,
                                           node.beta))) ||
      !check(api_.primitive_attr_set_post_ops(attributes.handle, epilogue.handle))) {
    return false;
  }
  const auto choose = [&](dnnl_status_t described, const void* operation) {
    return check(described) && check(api_.primitive_desc_create(
                                   &chosen.handle, operation, attributes.handle, engine_, nullptr));
  };

  if (node.kind == Node::Kind::Matmul) {
    const Layout source = rowMajor(asMatrix(sizesOf(node.source)));
    const Layout result = rowMajor(asMatrix(sizesOf(node.result)));
    const Layout weights = anyLayout(weightSizesOf(node));
    dnnl_matmul_desc_t matmul;
    return choose(api_.matmul_desc_init(&matmul, &source, &weights, &bias, &result), &matmul);
  }
  Sizes strides, gaps, taps, before, after;
  for (const Axis& axis : node.window) {
    strides.push(axis.stride);
    gaps.push(axis.dilation - 1);
    taps.push(dims_[axis.taps]);
    before.push(dims_[axis.padBefore]);
    after.push(dims_[axis.padAfter]);
  }
  const Layout result = anyLayout(sizesOf(node.result));
  if (node.kind == Node::Kind::Pool) {
    dnnl_pooling_desc_t pool;
    return choose(api_.pooling_forward_desc_init(&pool, dnnl_forward_inference, node.pooling,
                                                 &tensors_[node.source].layout, &result, strides.of,
                                                 taps.of, before.of, after.of),
                  &pool);
  }
  const Layout source = anyLayout(sizesOf(node.source)), weights = anyLayout(weightSizesOf(node));
  dnnl_convolution_desc_t convolution;
  return choose(api_.dilated_convolution_forward_desc_init(
                    &convolution, dnnl_forward_inference, dnnl_convolution_direct, &source,
                    &weights, &bias, &result, strides.of, gaps.of, before.of, after.of),
                &convolution);
}

/// The library's own weights serve where they can. A copy is kept while its layout is wanted.
bool Region::prepareWeights(int32_t number, const Layout& wanted, Operand& operand) {
  const Node& node = description_.nodes[number];
  const Sizes sizes = weightSizesOf(node);
  operand = {rowMajor(sizes), {Place::Kind::Buffer, node.weights}};
  if (node.scales.size == 0 && isSame(operand.layout, wanted)) return true;

  Weights& own = weights_[number];
  if (own.data == nullptr || !isSame(own.layout, wanted)) {
    release(own);
    Weights scaled{};
    if (node.scales.size != 0) {
      if (!allocate(scaled, operand.layout)) return false;
      const auto* from = static_cast<const float*>(buffers_[node.weights]);
      auto* to = static_cast<float*>(scaled.data);
      const int64_t count = sizes.product(), channels = node.scales.size;
      const int64_t run = node.kind == Node::Kind::Matmul ? 1 : count / channels;
      for (int64_t start = 0; start < count; start += run) {
        const float scale = node.scales[start / run % channels];
        for (int64_t k = start; k < start + run; ++k) to[k] = from[k] * scale;
      }
      operand.place = {Place::Kind::Fixed, 0, scaled.data};
    }
    const int64_t kept = actionCount_;
    const bool isMade = allocate(own, wanted) &&
                        addReorder(operand, {wanted, {Place::Kind::Fixed, 0, own.data}}) &&
                        execute(kept, blocks_[kScratchpad.index]);
    dropActions(kept);
    release(scaled);
    if (!isMade) {
      release(own);
      return false;
    }
  }
  operand = {wanted, {Place::Kind::Fixed, 0, own.data}};
  return true;
}

bool Region::addNode(int32_t number) {
  const Node& node = description_.nodes[number];
  const bool isMatmul = node.kind == Node::Kind::Matmul;
  const Sizes biasSizes = isMatmul ? Sizes{2, {1, node.bias.size}} : Sizes{1, {node.bias.size}};
  const Operand bias{node.bias.size != 0 ? rowMajor(biasSizes) : Layout{},
                     {Place::Kind::Fixed, 0, node.bias.data}};
  Scoped chosen(api_.primitive_desc_destroy);
  Operand weights{};
  if (!describe(node, bias.layout, chosen) ||
      (node.weights != kNone &&
       !prepareWeights(number, layoutIn(chosen.handle, dnnl_query_weights_md), weights))) {
    return false;
  }
  // To all but a matmul, its matrices are row-major tensors.
  const auto layoutFor = [&](int32_t tensor, dnnl_query_t role) {
    return isMatmul ? rowMajor(sizesOf(tensor)) : layoutIn(chosen.handle, role);
  };
  const auto diesHere = [&](int32_t tensor) {
    return tensor != kNone && description_.tensors[tensor].lastReader == number;
  };

  const Layout sourceLayout = layoutFor(node.source, dnnl_query_src_md);
  const bool reordersSource = !isSame(tensors_[node.source].layout, sourceLayout);
  const Operand source = reordersSource ? inBlock(sourceLayout) : tensors_[node.source];
  if (reordersSource && !addReorder(tensors_[node.source], source)) return false;

  // A residual is added by starting from it, which needs no copy if nothing else will read it.
  Operand& result = tensors_[node.result];
  const Operand delivered = result;
  const Layout resultLayout = layoutFor(node.result, dnnl_query_dst_md);
  const bool isDelivered = delivered.place.index != kNone;
  const bool isDirect = isDelivered && isSame(delivered.layout, resultLayout);
  const bool takesOver = !isDirect && diesHere(node.residual) && node.residual != node.source &&
                         tensors_[node.residual].place.kind == Place::Kind::Block &&
                         isSame(tensors_[node.residual].layout, resultLayout);
  if (!isDirect) result = takesOver ? tensors_[node.residual] : inBlock(resultLayout);
  if (node.residual != kNone && !takesOver && !addReorder(tensors_[node.residual], result)) {
    return false;
  }

  if (!addAction(chosen.handle) ||
      !addArgument(DNNL_ARG_SRC, {layoutIn(chosen.handle, dnnl_query_src_md), source.place}) ||
      !addArgument(DNNL_ARG_DST, {layoutIn(chosen.handle, dnnl_query_dst_md), result.place}) ||
      (node.weights != kNone && !addArgument(DNNL_ARG_WEIGHTS, weights)) ||
      (node.bias.size != 0 && !addArgument(DNNL_ARG_BIAS, bias)) ||
      (isDelivered && !isDirect && !addReorder(result, delivered))) {
    return false;
  }

  if (reordersSource) vacate(source.place);
  if (diesHere(node.source)) vacate(tensors_[node.source].place);
  if (diesHere(node.residual) && !takesOver) vacate(tensors_[node.residual].place);
  if (description_.tensors[node.result].lastReader == kNone) vacate(result.place);
  return true;
}

onnx2so_status open(const void* region, const onnx2so_options& options, void*& state,
                    const char*& message) {
  Api api{};
  if (const char* cause = api.load()) {
    message = cause;
    return ONNX2SO_ERROR_UNSUPPORTED;
  }
  const auto& description = *static_cast<const Description*>(region);
  Carver measure;
  measure.take<Region>(1);
  const size_t bytes = Region(description, options, api, measure).ownBytes();
  if (void* memory = options.allocate(options.allocator_data, bytes, kAlignment)) {
    Carver carver(memory);
    auto* made = new (At{carver.take<Region>(1)}) Region(description, options, api, carver);
    if (made->start()) {
      state = made;
      return ONNX2SO_OK;
    }
    made->destroy();
  }
  message = "out of memory while starting oneDNN";
  return ONNX2SO_ERROR_RESOURCE;
}

onnx2so_status run(void* state, void* const* buffers, const int64_t* dims, Heap& heap,
                   Text& error) {
  return static_cast<Region*>(state)->run(buffers, dims, heap, error);
}

void close(void* state) { static_cast<Region*>(state)->destroy(); }

}  // namespace

extern "C" const Backend onnx2so_backend_dnnl = {open, run, close};

}  // namespace onnx2so::codegen::dnnl
