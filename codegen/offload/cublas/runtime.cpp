// Queues a region's GEMMs on the context's stream.
//
// cuBLASLt's matrices are column-major, and only so do they take an epilogue. A row-major matrix is
// its own transpose there, so each GEMM computes
//
//     result^T  =  right^T  x  left^T         D = A x B
//     [N, M]       [N, K]      [K, M]
//
// and a bias, which has an element for each row of D, has one for each of our columns.
//
// The context's scratch on the GPU holds cuBLASLt's workspace and the tensors inside the region.
// It is no part of the workspace that `prepare` reports.
//
// A model with a region is launched step by step, never as a CUDA graph, and the kernel after a
// region does not start early. At small batches that can cost more than cuBLASLt gains.

#include "codegen/offload/cublas/description.h"
#include "runtime/offload.h"

extern "C" {
void* dlopen(const char* file, int flags);
void* dlsym(void* library, const char* name);
}

namespace onnx2so::codegen::cublas {

const char* Api::load() {
  constexpr int kBindNow = 0x2, kOnlyIfLoaded = 0x4;
  constexpr int kModes[] = {kBindNow | kOnlyIfLoaded, kBindNow};
  constexpr const char* kNames[] = {"libcublasLt.so.13", "libcublasLt.so.12"};
  // One that the process has already, such as PyTorch's, is known to suit the driver.
  void* library = nullptr;
  for (const int mode : kModes) {
    for (const char* name : kNames) library = library != nullptr ? library : dlopen(name, mode);
  }
  if (library == nullptr) {
    return "this library was compiled with --offload cublas and needs cuBLASLt, but neither "
           "libcublasLt.so.13 nor libcublasLt.so.12 can be loaded; put one on the loader's path, "
           "or compile without that option";
  }
  bool isComplete = true;
#define ONNX2SO_FIND(Result, name, ...)                             \
  (name) = reinterpret_cast<decltype(name)>(dlsym(library, #name)); \
  isComplete &= (name) != nullptr;
  ONNX2SO_CUBLAS_FUNCTIONS(ONNX2SO_FIND)
#undef ONNX2SO_FIND
  return isComplete ? nullptr
                    : "this library was compiled with --offload cublas, and the libcublasLt that "
                      "was found lacks a function";
}

namespace {

using namespace runtime;

/// What NVIDIA recommends for sm_90. Only what the chosen algorithms need is allocated.
constexpr uint64_t kWorkspaceLimit = 32 << 20;
/// A longer batch goes in slices of this, which keeps each slice aligned.
constexpr int64_t kSlice = (kMaxBatchCount + 1) / 2;
/// cuBLASLt has no GEMM with a K of 0. Operands of zeros, this deep, stand in for the empty ones.
constexpr int64_t kDepthOfZeros = 8;

int64_t bytesOf(int32_t type) { return type == kFloat32 ? 4 : 2; }

/// A buffer is aligned to each power of two, up to 16, that divides its size.
uint32_t alignmentOf(int64_t matrixBytes) {
  const int64_t bits = matrixBytes | 16;
  return static_cast<uint32_t>(bits & -bits);
}

/// What one call of cublasLtMatmul is given, besides addresses. C has the layout of D.
struct Problem {
  Handle a, b, d;
  Choice choice;
};

/// A GEMM at its latest sizes.
struct Planned {
  Handle operation;
  bool isValid;
  int64_t sizes[kSizeCount];
  /// Those sizes as cuBLASLt is given them.
  int64_t batch, m, n, k;
  /// For each whole slice of the batch, and for the rest.
  Problem slice, rest;

  bool isEmpty() const { return sizes[kResultBytes] == 0; }
  bool readsZeros() const { return !isEmpty() && sizes[kK] == 0; }
};

class Region : Pinned {
 public:
  Region(const Description& description, const onnx2so_options& options, const Api& api,
         Carver& carver)
      : description_(description),
        options_(options),
        api_(api),
        planned_(carver.take<Planned>(description.gemms.size)),
        blockEnds_(carver.take<int64_t>(description.blockCount)),
        ownBytes_(alignUp<size_t>(carver.used(), kAlignment)) {}

  size_t ownBytes() const { return ownBytes_; }

  /// All regions of a context share the first one's handle, since destroying one waits for the GPU.
  onnx2so_status attach(Device& device, const Region& first, const char*& message) {
    device_ = &device;
    const Memory::Visit visit(device);
    handle_ = first.handle_;
    if (&first == this) ownsHandle_ = api_.cublasLtCreate(&handle_) == kSuccess;
    if (&first == this && !ownsHandle_) {
      message = "cuBLASLt could not start; it may be too new for the NVIDIA driver";
      return ONNX2SO_ERROR_UNSUPPORTED;
    }
    if (uploadBiases() && describeOperations()) return ONNX2SO_OK;
    message = "out of memory while starting cuBLASLt";
    return ONNX2SO_ERROR_RESOURCE;
  }

  void destroy() {
    if (device_ != nullptr) {
      const Memory::Visit visit(*device_);
      if (biases_ != nullptr) device_->release(biases_, description_.biasBytes);
      for (int64_t i = 0; i < description_.gemms.size; ++i) {
        forget(planned_[i]);
        if (planned_[i].operation != nullptr) api_.cublasLtMatmulDescDestroy(planned_[i].operation);
      }
      if (ownsHandle_) api_.cublasLtDestroy(handle_);
    }
    options_.release(options_.allocator_data, this, ownBytes_);
  }

  onnx2so_status run(void* const* buffers, const int64_t* dims, Heap& heap, Text& error) {
    buffers_ = buffers;
    for (int64_t i = 0; i < description_.gemms.size; ++i) {
      const int64_t* sizes = dims + i * kSizeCount;
      if (sizes[kResultBytes] > kMaxBytes)
        return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: a matmul's result is too large");
      if (!plan(description_.gemms[i], sizes, planned_[i])) return report(planned_[i], error);
    }
    if (const int64_t bytes = divideScratch(); bytes != 0) {
      const auto start = reinterpret_cast<uintptr_t>(heap.scratch(bytes + kWorkspaceAlignment));
      if (start == 0) {
        return error.fail(ONNX2SO_ERROR_RESOURCE, "out of memory: cuBLASLt's matmuls need ", bytes,
                          " bytes on the GPU");
      }
      scratch_ = reinterpret_cast<char*>(alignUp<uintptr_t>(start, kWorkspaceAlignment));
      device_->zero(scratch_ + workspaceBytes_, zeroBytes_);
    }
    for (int64_t i = 0; i < description_.gemms.size; ++i) {
      if (!queue(description_.gemms[i], planned_[i])) return report(planned_[i], error);
    }
    return ONNX2SO_OK;
  }

 private:
  using Setter = Status (*)(Handle, int, const void*, size_t);

  bool succeeds(Status status) { return (status_ = status) == kSuccess; }

  template <class Value>
  bool set(Setter setter, Handle descriptor, Attribute<Value> attribute, auto given) {
    const auto value = static_cast<Value>(given);
    return succeeds(setter(descriptor, attribute.number, &value, sizeof value));
  }

  onnx2so_status report(const Planned& planned, Text& error) const {
    return error.fail(status_ == kNotSupported ? ONNX2SO_ERROR_UNSUPPORTED : ONNX2SO_ERROR_RESOURCE,
                      "cuBLASLt failed on a matmul of [", planned.batch, ", ", planned.m, ", ",
                      planned.k, "] by ", planned.n,
                      " columns: ", api_.cublasLtGetStatusString(status_));
  }

  bool uploadBiases() {
    if (description_.biasBytes == 0) return true;
    biases_ = device_->allocate(description_.biasBytes);
    if (biases_ == nullptr) return false;
    device_->copy(biases_, description_.biases, description_.biasBytes);
    Text ignored;
    return device_->finish(ignored) == ONNX2SO_OK;
  }

  bool describeOperations() {
    const Setter setter = api_.cublasLtMatmulDescSetAttribute;
    for (int64_t i = 0; i < description_.gemms.size; ++i) {
      const Gemm& gemm = description_.gemms[i];
      Handle& operation = planned_[i].operation;
      if (!succeeds(api_.cublasLtMatmulDescCreate(&operation, gemm.computeType, kFloat32)) ||
          !set(setter, operation, kEpilogue, gemm.epilogue) ||
          ((gemm.epilogue & kBias) != 0 &&
           !set(setter, operation, kBiasPointer, biases_ + gemm.biasOffset))) {
        return false;
      }
    }
    return true;
  }

  void forget(Planned& planned) const {
    planned.isValid = false;
    forget(planned.slice);
    forget(planned.rest);
  }

  void forget(Problem& problem) const {
    const Handle layouts[] = {problem.a, problem.b, problem.d};
    for (const Handle layout : layouts) {
      if (layout != nullptr) api_.cublasLtMatrixLayoutDestroy(layout);
    }
    problem = {};
  }

  /// Does nothing if `sizes` are those of the last run.
  bool plan(const Gemm& gemm, const int64_t* sizes, Planned& planned) {
    for (int64_t k = 0; k < kSizeCount; ++k) {
      planned.isValid &= planned.sizes[k] == sizes[k];
      planned.sizes[k] = sizes[k];
    }
    if (planned.isValid) return true;
    forget(planned);
    const bool readsZeros = planned.readsZeros();
    planned.batch = planned.isEmpty() ? 0 : readsZeros ? 1 : sizes[kBatch];
    planned.m = readsZeros ? sizes[kBatch] * sizes[kM] : sizes[kM];
    planned.n = sizes[kN];
    planned.k = readsZeros ? kDepthOfZeros : sizes[kK];
    const int64_t rest = planned.batch % kSlice;
    planned.isValid = (planned.batch < kSlice || choose(gemm, planned, kSlice, planned.slice)) &&
                      (rest == 0 || choose(gemm, planned, rest, planned.rest));
    return planned.isValid;
  }

  bool describeMatrices(Handle& layout, int32_t type, int64_t batch, int64_t rows,
                        int64_t columns) {
    const Setter setter = api_.cublasLtMatrixLayoutSetAttribute;
    return succeeds(api_.cublasLtMatrixLayoutCreate(&layout, type, rows, columns, rows)) &&
           (batch == 1 || (set(setter, layout, kBatchCount, batch) &&
                           set(setter, layout, kBatchStride, rows * columns)));
  }

  /// Asks the heuristic for an algorithm whose results repeat, and whose sums stay in float32.
  bool choose(const Gemm& gemm, const Planned& planned, int64_t batch, Problem& problem) {
    const int64_t m = planned.m, n = planned.n, k = planned.k;
    const int64_t operand = bytesOf(gemm.operandType), result = bytesOf(gemm.resultType);
    const Setter setter = api_.cublasLtMatmulPreferenceSetAttribute;
    Handle preference = nullptr;
    int found = 0;
    const bool isAnswered = describeMatrices(problem.a, gemm.operandType, batch, n, k) &&
                            describeMatrices(problem.b, gemm.operandType, batch, k, m) &&
                            describeMatrices(problem.d, gemm.resultType, batch, n, m) &&
                            succeeds(api_.cublasLtMatmulPreferenceCreate(&preference)) &&
                            set(setter, preference, kMostWorkspaceBytes, kWorkspaceLimit) &&
                            set(setter, preference, kReductionSchemes, kReduceInComputeType) &&
                            set(setter, preference, kAlignmentOfA, alignmentOf(n * k * operand)) &&
                            set(setter, preference, kAlignmentOfB, alignmentOf(k * m * operand)) &&
                            set(setter, preference, kAlignmentOfC, alignmentOf(n * m * result)) &&
                            set(setter, preference, kAlignmentOfD, alignmentOf(n * m * result)) &&
                            succeeds(api_.cublasLtMatmulAlgoGetHeuristic(
                                handle_, planned.operation, problem.a, problem.b, problem.d,
                                problem.d, preference, 1, &problem.choice, &found));
    if (preference != nullptr) api_.cublasLtMatmulPreferenceDestroy(preference);
    return isAnswered && succeeds(found > 0 ? problem.choice.status : kNotSupported);
  }

  /// The workspace comes first, then the zeros, and then the blocks. Gives the size of all.
  int64_t divideScratch() {
    const auto fit = [](int64_t& room, int64_t bytes) {
      room = max(room, alignUp(bytes, kWorkspaceAlignment));
    };
    workspaceBytes_ = zeroBytes_ = 0;
    for (int32_t block = 0; block < description_.blockCount; ++block) blockEnds_[block] = 0;
    for (int64_t i = 0; i < description_.gemms.size; ++i) {
      const Gemm& gemm = description_.gemms[i];
      const Planned& planned = planned_[i];
      fit(workspaceBytes_, planned.slice.choice.workspaceBytes);
      fit(workspaceBytes_, planned.rest.choice.workspaceBytes);
      if (planned.readsZeros())
        fit(zeroBytes_, max(planned.m, planned.n) * planned.k * bytesOf(gemm.operandType));
      if (gemm.result >= description_.bufferCount)
        fit(blockEnds_[gemm.result - description_.bufferCount], planned.sizes[kResultBytes]);
    }
    int64_t end = workspaceBytes_ + zeroBytes_;
    for (int32_t block = 0; block < description_.blockCount; ++block)
      end = blockEnds_[block] += end;
    return end;
  }

  char* addressOf(int32_t place) const {
    const int32_t block = place - description_.bufferCount;
    if (block < 0) return static_cast<char*>(buffers_[place]);
    return scratch_ + (block == 0 ? workspaceBytes_ + zeroBytes_ : blockEnds_[block - 1]);
  }

  bool queue(const Gemm& gemm, const Planned& planned) {
    const int64_t m = planned.m, n = planned.n, k = planned.k;
    const int64_t operand = bytesOf(gemm.operandType), result = bytesOf(gemm.resultType);
    const char* a = planned.readsZeros() ? scratch_ + workspaceBytes_ : addressOf(gemm.right);
    const char* b = planned.readsZeros() ? scratch_ + workspaceBytes_ : addressOf(gemm.left);
    const char* c = addressOf(gemm.residual != kNone ? gemm.residual : gemm.result);
    char* d = addressOf(gemm.result);
    const float beta = gemm.residual != kNone ? 1 : 0;
    for (int64_t first = 0; first < planned.batch; first += kSlice) {
      const Problem& problem = planned.batch - first >= kSlice ? planned.slice : planned.rest;
      const size_t workspaceBytes = problem.choice.workspaceBytes;
      if (!succeeds(api_.cublasLtMatmul(
              handle_, planned.operation, &gemm.scale, a + first * n * k * operand, problem.a,
              b + first * k * m * operand, problem.b, &beta, c + first * n * m * result, problem.d,
              d + first * n * m * result, problem.d, &problem.choice.algorithm,
              workspaceBytes != 0 ? scratch_ : nullptr, workspaceBytes, device_->lendStream()))) {
        return false;
      }
    }
    return true;
  }

  const Description& description_;
  const onnx2so_options& options_;
  const Api api_;
  Planned* planned_;
  /// From the start of the scratch.
  int64_t* blockEnds_;
  size_t ownBytes_;

  Device* device_ = nullptr;
  Handle handle_ = nullptr;
  bool ownsHandle_ = false;
  char* biases_ = nullptr;
  /// That of the latest call of cuBLASLt.
  Status status_ = kSuccess;

  // These hold for one run.
  void* const* buffers_ = nullptr;
  char* scratch_ = nullptr;
  int64_t workspaceBytes_ = 0, zeroBytes_ = 0;
};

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
  void* memory = options.allocate(options.allocator_data, bytes, kAlignment);
  if (memory == nullptr) {
    message = "out of memory";
    return ONNX2SO_ERROR_RESOURCE;
  }
  Carver carver(memory);
  state = new (At{carver.take<Region>(1)}) Region(description, options, api, carver);
  return ONNX2SO_OK;
}

onnx2so_status run(void* state, void* const* buffers, const int64_t* dims, Heap& heap,
                   Text& error) {
  return static_cast<Region*>(state)->run(buffers, dims, heap, error);
}

void close(void* state) { static_cast<Region*>(state)->destroy(); }

onnx2so_status attach(void* state, Device& device, void* first, const char*& message) {
  return static_cast<Region*>(state)->attach(device, *static_cast<Region*>(first), message);
}

}  // namespace

extern "C" const Backend onnx2so_backend_cublas = {open, run, close, attach};

}  // namespace onnx2so::codegen::cublas
