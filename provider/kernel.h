#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "driver/loader/library.h"
#include "provider/api.h"

namespace onnx2so::provider {

/// Runs a library as one node of onnxruntime's graph. Any number of threads may call it at once.
class Kernel : public ort::NodeComputeInfo {
 public:
  /// For each input and output of the library, its position in the node.
  struct Ports {
    std::vector<size_t> inputs, outputs;
  };
  /// Compiles the same model for inputs of these ranks and any sizes.
  using Recompile = std::function<driver::Library(const std::vector<int32_t>& ranks)>;

  /// `recompile` may be empty. Without a `pool` it works on onnxruntime's threads.
  Kernel(driver::Library library, Ports ports, Recompile recompile,
         std::shared_ptr<onnx2so_pool> pool);
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

 private:
  struct Variant;

  void run(ort::KernelContext* call);
  Variant& variantFor(std::span<const onnx2so_tensor> inputs);

  Ports ports_;
  Recompile recompile_;
  std::shared_ptr<onnx2so_pool> pool_;
  std::unique_ptr<Variant> first_;
  std::mutex compiling_;
  std::map<std::vector<int32_t>, std::unique_ptr<Variant>> variants_;
};

}  // namespace onnx2so::provider
