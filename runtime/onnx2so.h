/* The C API of every library that onnx2so compiles. C99; also valid C++.
 *
 * A library exports `onnx2so_entry`, for dlopen, and `NAME_entry`, for linking several models into
 * one program. Both return the same table of functions. If the library holds several models, each
 * has its own NAME_entry, and `onnx2so_entry` is that of the first.
 *
 * Growth. Nothing here is ever removed, reordered or given a new meaning. Structs gain fields only
 * at their ends, and each begins with its size as its author knew it, so an old program runs a new
 * library and a new program an old one. Zero a struct, then set its `struct_size`: zero is the
 * default of every field. Expect enumerators that this header does not list. What is not marked
 * "Since ABI N" is in version 1; check `abi_version` before you call anything that is. A library
 * refuses an option that it does not know, unless that is zero.
 *
 * Threads. A context serves one call at a time, from any thread; only `cancel` may overlap another.
 * Contexts are independent of each other and share the weights. Workers block all signals. A run
 * rounds to nearest and keeps denormals, and then restores the caller's floating-point modes.
 *
 * Fork. A context that was idle at a fork works in the child, where it starts new workers. One that
 * was running fails there. Once the parent has started CUDA, a library for a GPU fails in the child
 * with ONNX2SO_ERROR_UNSUPPORTED. `destroy` is safe in each case.
 *
 * Errors. The library never prints, aborts or exits, and a context stays usable after an error.
 */
#ifndef ONNX2SO_H
#define ONNX2SO_H

/* NOLINTBEGIN: this file is C, with C's conventions. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises whenever something is added to this header. */
#define ONNX2SO_ABI_VERSION 6

typedef int32_t onnx2so_status;
enum {
  ONNX2SO_OK = 0,
  ONNX2SO_ERROR_ARGUMENT = 1,    /* A wrong count, type, pointer or buffer size. */
  ONNX2SO_ERROR_SHAPE = 2,       /* A rank or dimension that the model does not accept. */
  ONNX2SO_ERROR_VALUE = 3,       /* A value that the model does not accept, such as a bad index. */
  ONNX2SO_ERROR_RESOURCE = 4,    /* Memory or a thread could not be had. */
  ONNX2SO_ERROR_UNSUPPORTED = 5, /* This machine or this library cannot do what was asked. */
  ONNX2SO_ERROR_CANCELLED = 6    /* Since ABI 6. The run was cancelled, or took too long. */
};

/* An element type, numbered as ONNX's TensorProto.DataType. */
typedef int32_t onnx2so_type;
enum {
  ONNX2SO_FLOAT32 = 1,
  ONNX2SO_UINT8 = 2,
  ONNX2SO_INT8 = 3,
  ONNX2SO_UINT16 = 4,
  ONNX2SO_INT16 = 5,
  ONNX2SO_INT32 = 6,
  ONNX2SO_INT64 = 7,
  ONNX2SO_STRING = 8, /* Since ABI 4. Each element is an onnx2so_string. */
  ONNX2SO_BOOL = 9,   /* One byte, 0 or 1. */
  ONNX2SO_FLOAT16 = 10,
  ONNX2SO_FLOAT64 = 11,
  ONNX2SO_UINT32 = 12,
  ONNX2SO_UINT64 = 13,
  ONNX2SO_BFLOAT16 = 16,
  /* Each element of these takes one byte, and has its bits at the low end. */
  ONNX2SO_FLOAT8E4M3FN = 17,
  ONNX2SO_FLOAT8E4M3FNUZ = 18,
  ONNX2SO_FLOAT8E5M2 = 19,
  ONNX2SO_FLOAT8E5M2FNUZ = 20,
  ONNX2SO_UINT4 = 21,
  ONNX2SO_INT4 = 22,
  ONNX2SO_FLOAT4E2M1 = 23,
  ONNX2SO_FLOAT8E8M0 = 24,
  ONNX2SO_UINT2 = 25,
  ONNX2SO_INT2 = 26,
  ONNX2SO_FLOAT6E2M3 = 27,
  ONNX2SO_FLOAT6E3M2 = 28
};

/* An element of a tensor of strings: any bytes, which operators on text take to be UTF-8. Such a
 * tensor is always in host memory. The strings of an input need no NUL at their end, and together
 * may have up to 2^31 - 1 bytes. Those of an output are followed by a NUL, and lie in the context
 * until its next run, which may take them as an input. */
typedef struct onnx2so_string {
  const char* data; /* For an input, it may be null if `size` is 0. */
  size_t size;      /* In bytes. */
} onnx2so_string;

/* What an input or output is. */
enum {
  ONNX2SO_KIND_TENSOR = 0,   /* Dense and row-major. */
  ONNX2SO_KIND_SEQUENCE = 1, /* Any number of tensors of one type, which are its items. */
  /* Only in descriptions. In a call these are a tensor or a sequence, or else ONNX2SO_KIND_NONE. */
  ONNX2SO_KIND_OPTIONAL_TENSOR = 2,
  ONNX2SO_KIND_OPTIONAL_SEQUENCE = 3,
  ONNX2SO_KIND_NONE = 4 /* Only in calls: an optional that is absent. */
};

/* Where a tensor's elements are. */
enum {
  ONNX2SO_MEMORY_CALLER = 0,  /* In the caller's host memory, at any alignment. */
  ONNX2SO_MEMORY_CONTEXT = 1, /* Outputs only: in the context's host memory, until its next run. */
  /* In the caller's memory on the context's GPU, if the library was compiled for one. At a multiple
   * of 16 it is used in place, and otherwise it is copied. Not for state, sequences or optionals.
   */
  ONNX2SO_MEMORY_CUDA = 2
};

/* Describes an input or output of the model. Lives as long as the library is loaded. For a sequence
 * it describes each item. Items may differ in the dynamic dimensions, and those of an output may
 * also have a lower rank. */
typedef struct onnx2so_tensor_info {
  uint32_t struct_size;
  int32_t kind;
  onnx2so_type type;
  int32_t rank;
  const char* name;
  /* Each of these has `rank` entries. */
  const int64_t* shape;         /* -1 where the dimension is open. */
  const char* const* dim_names; /* The symbol or formula of a dynamic dimension; "" if fixed. */
  const int64_t* min_shape;
  const int64_t* max_shape; /* INT64_MAX where the model sets no bound. */
} onnx2so_tensor_info;

/* An input or output of one call. All the tensors of an array have the same `struct_size`.
 *
 * For an input the caller sets every field, and the library only reads.
 * For an output the caller sets `memory` and, unless that is ONNX2SO_MEMORY_CONTEXT, `data` and
 * `bytes`. The library sets `type`, `rank` and `shape`; the shape belongs to the context and lasts
 * until its next `prepare` or `run`.
 *
 * An input that is a sequence needs only `kind`, `items` and `item_count`, and one that is absent
 * only `kind`. For an output that is a sequence or an optional the library sets every field but
 * `struct_size`. All that they point to is in the context, and lasts until its next run. */
typedef struct onnx2so_tensor {
  uint32_t struct_size;
  int32_t kind;
  int32_t memory;
  onnx2so_type type;
  int32_t rank;
  const int64_t* shape;
  void* data;   /* May be null if the tensor is empty. */
  size_t bytes; /* The size of the buffer at `data`, which may exceed the tensor's. */
  /* A sequence's tensors. Step through those of an output by the `struct_size` of the first. */
  const struct onnx2so_tensor* items;
  size_t item_count;
} onnx2so_tensor;

/* One of the `count` jobs that `onnx2so_options.parallel_for` is asked to run. */
typedef void (*onnx2so_job)(void* job_data, int32_t index);

/* Since ABI 6. Threads that any number of contexts share, also those of other libraries. */
typedef struct onnx2so_pool onnx2so_pool;

typedef struct onnx2so_options {
  uint32_t struct_size;

  /* How many threads work on a run, the caller's included. 0 means the least of the physical
   * cores, the process's affinity and its cgroup's quota. Results do not depend on it. */
  int32_t threads;

  /* The source of all the context's host memory: both functions or neither. `allocate` returns null
   * on failure. They are called only on the thread that calls into the library. The default
   * allocator rounds a large block up to huge pages of 2 MiB, and `peak_bytes` counts all of it. */
  void* (*allocate)(void* allocator_data, size_t bytes, size_t alignment);
  void (*release)(void* allocator_data, void* memory, size_t bytes);
  void* allocator_data;

  /* If set, the context starts no threads of its own. This must call job(job_data, i) once for
   * each i in [0, count), in any order and on any threads, and return when all have returned.
   * Jobs never wait for each other, and `count` is at most the context's thread count. */
  void (*parallel_for)(void* executor_data, onnx2so_job job, void* job_data, int32_t count);
  void* executor_data;

  /* Only a library that was compiled for a GPU reads these two. The context works in the primary
   * context of that device, which is the one that CUDA's runtime API uses. A run queues its work on
   * the stream, a cudaStream_t that must outlive the context, and `run` waits for it to end.
   * The stream may not be capturing a graph. With null the context has a stream of its own, which
   * also waits for the default stream. */
  int64_t cuda_device;
  void* cuda_stream;

  /* Since ABI 2. The seed of the model's random operators that have none of their own. Contexts
   * with one seed draw the same numbers. If both fields are 0 the system chooses it, and chooses
   * again in the child of a fork. So set `has_seed` to 1 if your seed may be 0. */
  uint64_t seed;
  int64_t has_seed;

  /* Since ABI 6. If set, the context starts no threads of its own, and has this pool's in place of
   * `threads` and `parallel_for`. It must outlive the context. */
  onnx2so_pool* pool;
  /* Since ABI 6. Unless it is 0, a call fails rather than let the context hold more than this, as
   * `peak_bytes` counts it. The host's memory and a GPU's each have the limit. */
  uint64_t max_bytes;
} onnx2so_options;

enum {
  ONNX2SO_STEP_KERNEL = 0,
  ONNX2SO_STEP_COPY = 1,
  ONNX2SO_STEP_CONTROL = 2 /* A check, a branch or a loop's bookkeeping. */
};

/* Describes one step of the plan that a run follows. The strings last as long as the library is
 * loaded. Which steps a model has is no promise: it changes with the compiler and its options. */
typedef struct onnx2so_step_info {
  uint32_t struct_size;
  int32_t kind;
  const char* name;              /* A kernel's name; equal kernels share one. */
  size_t node_count;             /* The ONNX nodes that the step computes: */
  const char* const* node_names; /* their names */
  const char* const* node_types; /* and their operators. */
  /* The work of one execution for the context's current shapes, or -1 if it has none yet. */
  int64_t flops;
  int64_t bytes;
  int64_t tasks;  /* The pieces that threads can share, or a GPU's blocks. */
  int64_t on_gpu; /* 1 for a kernel that runs on the GPU, and otherwise 0. */

  /* Since ABI 5. Words for people, which may change. All are "" for a step that is no kernel. */
  const char* kernel_kind; /* "matmul", "conv", "attention", "rows"... */
  const char* plan;        /* For the context's current shapes, or else for all. */
  const char* declined;    /* A faster kind and why it was refused, or "". */
} onnx2so_step_info;

/* Called on the thread that called `run`, after each execution of a step; a step in a loop is
 * reported on every iteration. Of the context's functions it may call only those that take it
 * const. */
typedef void (*onnx2so_observer)(void* observer_data, size_t step);

/* Holds a workspace, state and threads for running the models of a library. */
typedef struct onnx2so_context onnx2so_context;

/* Since ABI 6. Says whether to stop a run: nonzero if so. */
typedef int32_t (*onnx2so_interrupt)(void* interrupt_data);

/* Since ABI 6. Where `select_rows` takes a row of the batch from. */
typedef struct onnx2so_row {
  onnx2so_context* context; /* An idle one of the same library, or null for the one called. */
  int64_t row;              /* -1 for a row of zeros, whose cache is empty. */
  int64_t length;           /* How many positions of its cache are the row's own; -1 for all. */
} onnx2so_row;

/* Since ABI 6. What the ONNX file says of itself. It lasts as long as the library is loaded. */
typedef struct onnx2so_metadata {
  uint32_t struct_size;
  int64_t version;
  /* Each is "" if the file has none. */
  const char* description;
  const char* producer;
  const char* domain;
  const char* graph_name;
  const char* graph_description;
  /* Its metadata_props. */
  size_t count;
  const char* const* keys;
  const char* const* values;
} onnx2so_metadata;

typedef struct onnx2so_api {
  uint32_t struct_size;
  uint32_t abi_version; /* ONNX2SO_ABI_VERSION when the library was compiled. */

  /* The name given at compile time. */
  const char* (*name)(void);
  /* How the library was built, as a JSON object. */
  const char* (*manifest)(void);

  /* How many inputs a call must give, and how many outputs. State is among neither. */
  size_t (*input_count)(void);
  size_t (*output_count)(void);
  /* Null if `index` is out of range. */
  const onnx2so_tensor_info* (*input_info)(size_t index);
  const onnx2so_tensor_info* (*output_info)(size_t index);

  /* `options` and `message` may be null. On failure `*context` is null and `*message` says why; it
   * lasts as long as the library is loaded. */
  onnx2so_status (*create)(const onnx2so_options* options, onnx2so_context** context,
                           const char** message);
  /* Accepts null. Destroy every context before unloading the library. */
  void (*destroy)(onnx2so_context* context);
  /* Why the context's last `prepare`, run, `wait` or call on its state failed, or else "". */
  const char* (*error)(const onnx2so_context* context);
  /* How many threads work on a run. */
  int32_t (*threads)(const onnx2so_context* context);

  /* Tells what a run on inputs of these shapes needs, without reading their data or allocating.
   * It is optional. Sets each output's `type`, `rank`, `shape` and `bytes`, the size of the buffer
   * that it needs. An output whose size depends on data gets -1 for the dimensions not yet known
   * and ONNX2SO_MEMORY_CONTEXT for `memory`; other outputs keep their `memory`.
   * `workspace_bytes`, which may be null, leaves out the tensors whose size depends on data.
   * It counts what is needed on a GPU too. With strings it may allocate, and it reads their sizes
   * unless the input's `data` is null. */
  onnx2so_status (*prepare)(onnx2so_context* context, const onnx2so_tensor* inputs,
                            size_t input_count, onnx2so_tensor* outputs, size_t output_count,
                            size_t* workspace_bytes);

  /* Runs the model. Inputs and outputs are in the model's order, and an output may overlap no
   * other tensor. Nothing is read or written beyond a tensor's end. For an output in
   * ONNX2SO_MEMORY_CONTEXT it also sets `data` and `bytes`; copy such an output before giving it
   * back as an input. An output whose size depends on data may still go to the caller's buffer,
   * and the run fails if it does not fit. Allocates only if it needs more workspace than every
   * earlier run of this context, or if state or a tensor whose size depends on data is larger than
   * ever. If state that grows has a bound, the first run makes room for its whole length. With a
   * GPU, a run also allocates to keep its launches for a CUDA graph. After an
   * error the outputs' contents are unspecified, and a run that had taken more memory has done
   * `release_memory`. */
  onnx2so_status (*run)(onnx2so_context* context, const onnx2so_tensor* inputs, size_t input_count,
                        onnx2so_tensor* outputs, size_t output_count);

  /* Looking inside, for profilers. Steps are numbered from 0 up to this count. */
  size_t (*step_count)(void);
  /* Fills `info`, whose `struct_size` the caller has set. `context` may be null. */
  onnx2so_status (*step_info)(const onnx2so_context* context, size_t step, onnx2so_step_info* info);
  /* Sets the context's observer, or removes it if `observer` is null. */
  void (*observe)(onnx2so_context* context, onnx2so_observer observer, void* observer_data);
  /* For an observer: a result of the kernel that has just run, in the compiler's own layout. Null
   * if there is no such result. It is in host memory, and lasts until the next call of this. */
  const void* (*step_result)(const onnx2so_context* context, size_t index, size_t* bytes);

  /* State. A model compiled with `--state OUTPUT=INPUT` has neither of the two among its outputs
   * and inputs: each context keeps the tensor from one run for the next. A run that fails leaves
   * it as it was. The description is that of INPUT, and null if `index` is out of range. All the
   * entries of a library have one list of state. */
  size_t (*state_count)(void);
  const onnx2so_tensor_info* (*state_info)(size_t index);
  /* Makes all state as it is in a new context: zeros, with the sizes that the next run's inputs
   * give to its dynamic dimensions, and the least size on any other. The seed stays. */
  void (*reset_state)(onnx2so_context* context);
  /* `tensor` is used as an output of `run` is. Its shape, and its data if that is left in the
   * context, last until the state next changes. */
  onnx2so_status (*read_state)(onnx2so_context* context, size_t index, onnx2so_tensor* tensor);
  /* Copies `tensor`, which is used as an input of `run` is. */
  onnx2so_status (*set_state)(onnx2so_context* context, size_t index, const onnx2so_tensor* tensor);
  /* Cuts all the state that runs only add to, such as a KV cache, back to its first `length`
   * positions. It copies nothing. Fails, and changes nothing, if there is no such state, if any is
   * shorter than that or has slid, or if recurrent state has not been set since the last run. */
  onnx2so_status (*truncate_state)(onnx2so_context* context, int64_t length);

  /* Since ABI 2. Does `set_state` with each of `count` different indices and the tensor in the same
   * position: with all of them or, if it fails, with none. */
  onnx2so_status (*set_states)(onnx2so_context* context, const size_t* indices,
                               const onnx2so_tensor* tensors, size_t count);

  /* Since ABI 3. Does `run`, but if every tensor is in ONNX2SO_MEMORY_CUDA it may return while work
   * is still queued on the context's stream. The tensors' memory must stay until that has ended;
   * their structs need not. It still waits where the host needs a result or the context needs more
   * memory, and a wrong argument or shape fails at once. A failure of queued work is reported once,
   * by the next `wait`, `run`, `read_state` or setting of state, which then does nothing else, or
   * by a `queue_run` that has to wait. The state, and the outputs of all the runs that were queued,
   * are then unspecified. */
  onnx2so_status (*queue_run)(onnx2so_context* context, const onnx2so_tensor* inputs,
                              size_t input_count, onnx2so_tensor* outputs, size_t output_count);
  /* Waits for the runs that are queued, and gives the first failure among them. */
  onnx2so_status (*wait)(onnx2so_context* context);

  /* Since ABI 4. The most memory that the context has held at once since it was created: on the
   * host for ONNX2SO_MEMORY_CONTEXT, and on its GPU for ONNX2SO_MEMORY_CUDA. That is its workspace,
   * its state and the tensors whose size depends on data. It leaves out the weights, which contexts
   * share, the caller's buffers and the threads' stacks. */
  size_t (*peak_bytes)(const onnx2so_context* context, int32_t memory);

  /* Since ABI 4. The inputs that have defaults, which `input_count` leaves out. A call may give
   * some or all of them after its other inputs, with ONNX2SO_KIND_NONE for one that it skips. */
  size_t (*default_count)(void);
  const onnx2so_tensor_info* (*default_info)(size_t index);

  /* Since ABI 5. The models of the library, which share its weights. Each has a table of its own,
   * whose `name` tells them apart. Since ABI 6 a context serves them all, with one workspace and
   * one state. Null if `index` is out of range. */
  size_t (*entry_count)(void);
  const struct onnx2so_api* (*entry_at)(size_t index);

  /* All that follows is since ABI 6. */

  /* Makes the batch of the state `count` rows, each a copy of the row that `rows` names. So it
   * reorders, repeats, drops, resets and adds rows. A cache becomes as long as the longest. In one
   * that a Concat adds to, a row's own positions are the last, and in any other the first.
   * `indices` says which state to change, and null means all that has a batch. If it fails it
   * changes none. */
  onnx2so_status (*select_rows)(onnx2so_context* context, const onnx2so_row* rows, size_t count,
                                const size_t* indices, size_t index_count);

  /* These three make a run fail with ONNX2SO_ERROR_CANCELLED, usually within milliseconds. */
  /* Stops the run that is in progress, if there is one. Any thread or signal handler may call it.
   */
  void (*cancel)(onnx2so_context* context);
  /* Gives each later run that long. With 0 there is no limit. */
  void (*set_timeout)(onnx2so_context* context, double seconds);
  /* Has later runs ask `interrupt`, unless it is null, about every 10 ms. They do so on the calling
   * thread or, with `parallel_for`, in one of its jobs. */
  void (*set_interrupt)(onnx2so_context* context, onnx2so_interrupt interrupt,
                        void* interrupt_data);

  /* Frees all that the context holds but the values of its state, and so its latest outputs too. */
  void (*release_memory)(onnx2so_context* context);

  /* `threads` is as in the options. The pool runs this library's code, so destroy it after its
   * contexts and before unloading that. `destroy_pool` accepts null. */
  onnx2so_status (*create_pool)(int32_t threads, onnx2so_pool** pool);
  void (*destroy_pool)(onnx2so_pool* pool);

  /* That of this entry's model. */
  const onnx2so_metadata* (*metadata)(void);
} onnx2so_api;

/* The type of `onnx2so_entry` and `NAME_entry`. The table is constant. */
typedef const onnx2so_api* (*onnx2so_entry_fn)(void);
#define ONNX2SO_ENTRY_SYMBOL "onnx2so_entry"

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* ONNX2SO_H */
