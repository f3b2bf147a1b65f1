#pragma once

#include <memory>
#include <set>
#include <string>

#include "provider/kernel.h"
#include "provider/settings.h"

namespace onnx2so::provider {

/// The execution provider of one session.
class Provider : public ort::Ep {
 public:
  Provider(std::string name, const ort::SessionOptions* session, const ort::Logger* logger);

 private:
  void claim(const ort::Graph* graph, ort::SupportInfo* claims);
  /// Sets `contextNode` if the session is to be written out.
  std::unique_ptr<Kernel> kernelOf(const ort::Graph* graph, const ort::Node* fused,
                                   ort::Node** contextNode);
  std::shared_ptr<onnx2so_pool> poolFor(const driver::Library& library);

  std::string name_;
  Settings settings_;
  const ort::Logger* logger_;
  std::set<std::string> modelInputs_;
  std::shared_ptr<onnx2so_pool> pool_;
};

}  // namespace onnx2so::provider
