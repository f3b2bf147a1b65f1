#include "optimizer/pass.h"

#include <algorithm>
#include <chrono>

namespace onnx2so::transform {

ir::Module Pass::operator()(const ir::Module& module, const PassContext& context) const {
  const bool disabled = std::ranges::find(context.disabled, name_) != context.disabled.end();
  if (context.level < level_ || (disabled && level_ > 0)) return module;
  if (!(context.target.gpus.empty() ? suitsCpu_ : suitsGpu_)) return module;
  if (!body_) {
    ir::Module result = module;
    for (const Pass& part : parts_) result = part(result, context);
    return result;
  }
  const auto start = std::chrono::steady_clock::now();
  ir::Module result = body_(module, context);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (context.afterPass) context.afterPass(name_, result, elapsed.count());
  return result;
}

std::vector<std::string> Pass::names() const {
  std::vector<std::string> names;
  collectNames(false, names);
  return names;
}

std::vector<std::string> Pass::optionalNames() const {
  std::vector<std::string> names;
  collectNames(true, names);
  return names;
}

std::optional<Pass> Pass::find(std::string_view name) const {
  if (body_ && name == name_) return Pass(name_, body_);
  for (const Pass& part : parts_) {
    if (std::optional<Pass> found = part.find(name)) return found;
  }
  return std::nullopt;
}

void Pass::collectNames(bool onlyOptional, std::vector<std::string>& names) const {
  for (const Pass& part : parts_) part.collectNames(onlyOptional, names);
  const bool listed = std::ranges::find(names, name_) != names.end();
  if (body_ && !listed && (level_ > 0 || !onlyOptional)) names.push_back(name_);
}

Pass sequential(std::vector<Pass> passes) {
  Pass sequence("Sequential", {});
  sequence.parts_ = std::move(passes);
  return sequence;
}

Pass fromLevel(int level, Pass pass) {
  pass.level_ = level;
  return pass;
}

Pass forGpu(Pass pass) {
  pass.suitsCpu_ = false;
  return pass;
}

Pass forProducts(const Pass& pass) {
  return {pass.name_, [body = pass.body_](const ir::Module& module, const PassContext& context) {
            bool hasProducts = false;
            ir::forEachOperation(module.main->body, [&](const ir::Operation& op) {
              hasProducts |= op.is<ir::Matmul>() || op.is<ir::Conv>();
            });
            return hasProducts ? body(module, context) : module;
          }};
}

Pass forCpu(Pass pass) {
  pass.suitsGpu_ = false;
  return pass;
}

}  // namespace onnx2so::transform
