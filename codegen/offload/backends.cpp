#include <algorithm>

#include "codegen/offload/backend.h"
#include "codegen/offload/cublas/cublas.h"
#include "codegen/offload/dnnl/dnnl.h"

namespace onnx2so::codegen {

constexpr Backend kBackends[] = {
    {"dnnl", dnnl::patterns, dnnl::generate, dnnl::runtimeObject},
    {"cublas", cublas::patterns, cublas::generate, cublas::runtimeObject},
};

std::span<const Backend> backends() { return kBackends; }

const Backend* findBackend(std::string_view name) {
  const Backend* found = std::ranges::find(kBackends, name, &Backend::name);
  return found != std::end(kBackends) ? found : nullptr;
}

std::vector<const Backend*> backendsUsedBy(std::span<const ir::Module> modules) {
  std::vector<ir::FunctionPtr> functions;
  for (const ir::Module& module : modules)
    std::ranges::move(module.functions(), std::back_inserter(functions));
  std::vector<const Backend*> used;
  for (const Backend& backend : kBackends) {
    if (std::ranges::count(functions, backend.name, &ir::Function::backend) > 0) {
      used.push_back(&backend);
    }
  }
  return used;
}

}  // namespace onnx2so::codegen
