// oneDNN's C functions, found when a context is created, so that a library loads without it.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include "runtime/support.h"

static_assert(DNNL_VERSION_MAJOR == 2 && DNNL_VERSION_MINOR >= 3,
              "Other versions of oneDNN have another C interface");

extern "C" {
void* dlopen(const char* file, int flags);
void* dlsym(void* library, const char* name);
}

#define ONNX2SO_DNNL_FUNCTIONS(X)          \
  X(version)                               \
  X(engine_create)                         \
  X(engine_destroy)                        \
  X(stream_create)                         \
  X(stream_wait)                           \
  X(stream_destroy)                        \
  X(memory_desc_init_by_strides)           \
  X(memory_desc_init_by_tag)               \
  X(memory_desc_equal)                     \
  X(memory_desc_get_size)                  \
  X(memory_create)                         \
  X(memory_set_data_handle)                \
  X(memory_destroy)                        \
  X(post_ops_create)                       \
  X(post_ops_append_sum)                   \
  X(post_ops_append_eltwise)               \
  X(post_ops_destroy)                      \
  X(primitive_attr_create)                 \
  X(primitive_attr_set_scratchpad_mode)    \
  X(primitive_attr_set_post_ops)           \
  X(primitive_attr_destroy)                \
  X(dilated_convolution_forward_desc_init) \
  X(matmul_desc_init)                      \
  X(pooling_forward_desc_init)             \
  X(reorder_primitive_desc_create)         \
  X(primitive_desc_create)                 \
  X(primitive_desc_query_md)               \
  X(primitive_desc_destroy)                \
  X(primitive_create)                      \
  X(primitive_execute)                     \
  X(primitive_destroy)

namespace onnx2so::codegen::dnnl {

struct Api {
#define ONNX2SO_DECLARE(name) decltype(&dnnl_##name) name;  // NOLINT(bugprone-macro-parentheses)
  ONNX2SO_DNNL_FUNCTIONS(ONNX2SO_DECLARE)
#undef ONNX2SO_DECLARE
  /// Those of its OpenMP, or null if it was built without.
  int (*getThreads)();
  void (*setThreads)(int);

  /// Gives the cause of a failure, or null. oneDNN stays loaded, since its threads outlive us.
  const char* load() {
    constexpr int kNowAndForGood = 0x2 | 0x1000;  // RTLD_NOW | RTLD_NODELETE
    void* library = dlopen("libdnnl.so.2", kNowAndForGood);
    if (library == nullptr) {
      return "this library was compiled with --offload dnnl and needs oneDNN, but libdnnl.so.2 "
             "cannot be loaded; install it (on Debian: libdnnl2), or compile without that option";
    }
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
      return function != nullptr;
    };
    if (!find(getThreads, "omp_get_max_threads") || !find(setThreads, "omp_set_num_threads")) {
      setThreads = nullptr;
    }
    bool isComplete = true;
#define ONNX2SO_FIND(name) isComplete &= find(name, "dnnl_" #name);
    ONNX2SO_DNNL_FUNCTIONS(ONNX2SO_FIND)
#undef ONNX2SO_FIND
    // Earlier headers serve, but 2.6 is the earliest library that has been tested.
    constexpr int kLeastMinor = 6;
    if (isComplete && version()->minor >= kLeastMinor) return nullptr;
    return "this library was compiled with --offload dnnl, and libdnnl.so.2 is too old for it";
  }
};

}  // namespace onnx2so::codegen::dnnl
