// Programs that are already built depend on these numbers. Add to them; never change one.

#include <gmock/gmock.h>

#include <cstddef>
#include <vector>

#include "runtime/onnx2so.h"
#include "runtime/thread_pool.h"

namespace {

using testing::ElementsAre;

template <class Struct, class... Fields>
std::vector<std::ptrdiff_t> offsetsOf(Fields Struct::*... fields) {
  const Struct object{};
  const auto address = [](const auto& part) { return reinterpret_cast<const char*>(&part); };
  return {address(object.*fields) - address(object)...};
}

TEST(Abi, Tensor) {
  using T = onnx2so_tensor;
  EXPECT_THAT(offsetsOf(&T::struct_size, &T::kind, &T::memory, &T::type, &T::rank, &T::shape,
                        &T::data, &T::bytes, &T::items, &T::item_count),
              ElementsAre(0, 4, 8, 12, 16, 24, 32, 40, 48, 56));
}

TEST(Abi, TensorInfo) {
  using T = onnx2so_tensor_info;
  EXPECT_THAT(offsetsOf(&T::struct_size, &T::kind, &T::type, &T::rank, &T::name, &T::shape,
                        &T::dim_names, &T::min_shape, &T::max_shape),
              ElementsAre(0, 4, 8, 12, 16, 24, 32, 40, 48));
}

TEST(Abi, Options) {
  using T = onnx2so_options;
  EXPECT_THAT(offsetsOf(&T::struct_size, &T::threads, &T::allocate, &T::release, &T::allocator_data,
                        &T::parallel_for, &T::executor_data, &T::cuda_device, &T::cuda_stream),
              ElementsAre(0, 4, 8, 16, 24, 32, 40, 48, 56));
  EXPECT_THAT(offsetsOf(&T::seed, &T::has_seed, &T::pool, &T::max_bytes),
              ElementsAre(64, 72, 80, 88));
}

TEST(Abi, Row) {
  using T = onnx2so_row;
  EXPECT_THAT(offsetsOf(&T::context, &T::row, &T::length), ElementsAre(0, 8, 16));
  EXPECT_EQ(sizeof(T), 24);
}

TEST(Abi, Metadata) {
  using T = onnx2so_metadata;
  EXPECT_THAT(offsetsOf(&T::struct_size, &T::version, &T::description, &T::producer, &T::domain,
                        &T::graph_name, &T::graph_description, &T::count, &T::keys, &T::values),
              ElementsAre(0, 8, 16, 24, 32, 40, 48, 56, 64, 72));
}

TEST(Abi, Pool) {
  using T = onnx2so_pool;
  EXPECT_THAT(offsetsOf(&T::threads, &T::enter, &T::leave, &T::share, &T::destroy),
              ElementsAre(0, 8, 16, 24, 32));
}

TEST(Abi, StepInfo) {
  using T = onnx2so_step_info;
  EXPECT_THAT(offsetsOf(&T::struct_size, &T::kind, &T::name, &T::node_count, &T::node_names,
                        &T::node_types, &T::flops, &T::bytes, &T::tasks, &T::on_gpu),
              ElementsAre(0, 4, 8, 16, 24, 32, 40, 48, 56, 64));
  EXPECT_THAT(offsetsOf(&T::kernel_kind, &T::plan, &T::declined), ElementsAre(72, 80, 88));
}

TEST(Abi, Functions) {
  using T = onnx2so_api;
  EXPECT_THAT(offsetsOf(&T::struct_size, &T::abi_version, &T::name, &T::manifest, &T::input_count,
                        &T::output_count, &T::input_info, &T::output_info, &T::create, &T::destroy,
                        &T::error, &T::threads, &T::prepare, &T::run, &T::step_count, &T::step_info,
                        &T::observe, &T::step_result),
              ElementsAre(0, 4, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128));
  EXPECT_THAT(offsetsOf(&T::state_count, &T::state_info, &T::reset_state, &T::read_state,
                        &T::set_state, &T::truncate_state, &T::set_states),
              ElementsAre(136, 144, 152, 160, 168, 176, 184));
  EXPECT_THAT(offsetsOf(&T::queue_run, &T::wait, &T::peak_bytes), ElementsAre(192, 200, 208));
  EXPECT_THAT(offsetsOf(&T::default_count, &T::default_info, &T::entry_count, &T::entry_at),
              ElementsAre(216, 224, 232, 240));
  EXPECT_THAT(offsetsOf(&T::select_rows, &T::cancel, &T::set_timeout, &T::set_interrupt,
                        &T::release_memory, &T::create_pool, &T::destroy_pool, &T::metadata),
              ElementsAre(248, 256, 264, 272, 280, 288, 296, 304));
}

TEST(Abi, Enumerators) {
  EXPECT_THAT(
      (std::vector<int>{ONNX2SO_OK, ONNX2SO_ERROR_ARGUMENT, ONNX2SO_ERROR_SHAPE,
                        ONNX2SO_ERROR_VALUE, ONNX2SO_ERROR_RESOURCE, ONNX2SO_ERROR_UNSUPPORTED}),
      ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT((std::vector<int>{ONNX2SO_KIND_TENSOR, ONNX2SO_MEMORY_CALLER, ONNX2SO_MEMORY_CONTEXT,
                                ONNX2SO_STEP_KERNEL, ONNX2SO_STEP_COPY, ONNX2SO_STEP_CONTROL}),
              ElementsAre(0, 0, 1, 0, 1, 2));
  EXPECT_THAT((std::vector<int>{ONNX2SO_KIND_SEQUENCE, ONNX2SO_KIND_OPTIONAL_TENSOR,
                                ONNX2SO_KIND_OPTIONAL_SEQUENCE, ONNX2SO_KIND_NONE}),
              ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(ONNX2SO_MEMORY_CUDA, 2);
  EXPECT_EQ(ONNX2SO_ERROR_CANCELLED, 6);
}

}  // namespace
