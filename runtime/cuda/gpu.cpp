// The Device of NVIDIA's GPUs, which only joins the parts in this folder.

#include "runtime/cuda/graphs.h"
#include "runtime/cuda/residence.h"
#include "runtime/meter.h"

namespace onnx2so::runtime::cuda {
namespace {

class Gpu final : public Device {
 public:
  Gpu(const onnx2so_options& options, DeviceNeeds needs, Carver& carver)
      : Device(ownOptions_),
        ownOptions_(options),
        host_(ownOptions_),
        graphs_(stream_, host_, needs.keyWords, carver),
        ownBytes_(alignUp(carver.used(), alignof(Gpu))) {}

  size_t ownBytes() const { return ownBytes_; }

  onnx2so_status open(const Code& code, const DeviceNeeds& needs, const char*& message) {
    onnx2so_status status = stream_.open(options_.cuda_device, options_.cuda_stream, message);
    if (status != ONNX2SO_OK) return status;
    const Visit visit(*this);
    meter_.add(needs.workspaces * code.workspaceBytes);
    residence_ = Residence::join(code, needs.weights, stream_, status, message);
    if (status != ONNX2SO_OK || stream_.reserveWorkspaces(needs.workspaces, code.workspaceBytes))
      return status;
    message = "out of memory: the GPU has no room for the kernels' workspace";
    return ONNX2SO_ERROR_RESOURCE;
  }

  void close() override {
    if (residence_ != nullptr) {
      const Visit visit(*this);
      graphs_.release();
      // Another thread may have held the lock on residences at the fork.
      if (!stream_.noticeFork()) residence_->quit(stream_);
    }
    stream_.close();
    options_.release(options_.allocator_data, this, ownBytes_);
  }

  bool noticeFork() override { return stream_.noticeFork(); }

  int32_t kind() const override { return ONNX2SO_MEMORY_CUDA; }
  char* allocate(int64_t bytes) override {
    char* start = meter_.admits(bytes, options_.max_bytes) ? stream_.allocate(bytes) : nullptr;
    if (start != nullptr) meter_.add(bytes);
    return start;
  }
  void release(char* start, int64_t bytes) override {
    meter_.add(-bytes);
    stream_.release(start);
  }
  Meter& meter() override { return meter_; }
  void copy(void* to, const void* from, int64_t bytes) override { stream_.copy(to, from, bytes); }
  void copyRuns(char* to, const char* from, const Runs& runs) override {
    stream_.copyRuns(to, from, runs);
  }
  void zero(void* to, int64_t bytes) override { stream_.zero(to, bytes); }
  onnx2so_status finish(Text& error) override { return stream_.finish(error); }

  const char* weights() const override { return residence_->weights(); }
  bool owns(const void* pointer) override { return stream_.owns(pointer); }
  bool accepts(int32_t function, int64_t blocks) const override {
    return blocks > 0 && blocks <= residence_->entry(function).mostBlocks;
  }

  bool launch(int32_t function, int64_t blocks, uint64_t* words, int64_t wordCount,
              int64_t workspace) override {
    const Entry& entry = residence_->entry(function);
    if (entry.handle == nullptr || blocks <= 0) return false;
    stream_.fillIn(words, workspace);
    if (entry.isCooperative) words[Position] = 0;
    graphs_.launch(entry, blocks, {words, wordCount});
    return true;
  }

  void launchCopy(void* to, const void* from, int64_t bytes, int64_t position) override {
    const Address both = addressOf(to) | addressOf(from);
    const int64_t unit = both % 16 == 0 ? 16 : both % 4 == 0 ? 4 : 1;
    uint64_t words[CopyKernel::WordCount]{};
    words[Position] = position;
    words[CopyKernel::To] = addressOf(to);
    words[CopyKernel::From] = addressOf(from);
    words[CopyKernel::Bytes] = bytes;
    words[CopyKernel::Unit] = unit;
    const int64_t blocks = (bytes - 1) / (unit * CopyKernel::kThreads) + 1;
    graphs_.launch(residence_->copyKernel(), blocks, {words, CopyKernel::WordCount});
  }

  void writeRows(const RowWrite& write) override {
    const int64_t unit = write.itemBytes % 4 == 0 ? 4 : 1;
    const int64_t positions = write.tokens + (write.undoes != 0 ? 0 : write.after - write.before);
    const int64_t threads = positions * write.rows * (write.itemBytes / unit);
    if (threads == 0) return;
    uint64_t words[RowKernel::WordCount]{};
    __builtin_memcpy(words + RowKernel::Cache, &write, sizeof write);
    words[RowKernel::Unit] = unit;
    graphs_.launch(residence_->rowKernel(), (threads - 1) / CopyKernel::kThreads + 1,
                   {words, RowKernel::WordCount});
  }

  uint32_t takeFailure() override { return stream_.takeFailure(); }
  void* lendStream() override { return stream_.lend(); }
  bool replay(const uint64_t* key) override { return graphs_.replay(key); }
  void endRun(bool isComplete) override { graphs_.endRun(isComplete); }

 protected:
  void enter() override { stream_.enter(); }
  void leave() override { stream_.leave(); }

 private:
  const onnx2so_options ownOptions_;
  Memory host_;
  Meter meter_;
  Stream stream_;
  Graphs graphs_;
  size_t ownBytes_;
  Residence* residence_ = nullptr;
};

onnx2so_status openGpu(const Code& code, const onnx2so_options& options, DeviceNeeds needs,
                       Device*& device, const char*& message) {
  Carver measure;
  measure.take<Gpu>(1);
  const size_t bytes = Gpu(options, needs, measure).ownBytes();
  void* memory = options.allocate(options.allocator_data, bytes, alignof(Gpu));
  if (memory == nullptr) {
    message = "out of memory";
    return ONNX2SO_ERROR_RESOURCE;
  }
  Carver carver(memory);
  Gpu* gpu = new (At{carver.take<Gpu>(1)}) Gpu(options, needs, carver);
  const onnx2so_status status = gpu->open(code, needs, message);
  if (status == ONNX2SO_OK) {
    device = gpu;
  } else {
    gpu->close();
  }
  return status;
}

}  // namespace
}  // namespace onnx2so::runtime::cuda

onnx2so_status onnx2so_open_cuda(const onnx2so::runtime::DeviceCode& code,
                                 const onnx2so_options& options,
                                 onnx2so::runtime::DeviceNeeds needs,
                                 onnx2so::runtime::Device*& device, const char*& message) {
  namespace cuda = onnx2so::runtime::cuda;
  return cuda::openGpu(reinterpret_cast<const cuda::Code&>(code), options, needs, device, message);
}
