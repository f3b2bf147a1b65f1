#include "driver/entries.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "codegen/llvm/digest.h"
#include "driver/error.h"
#include "optimizer/passes.h"

namespace onnx2so::driver {
namespace {

using Constants = std::vector<ir::Value>;

Constants matricesOf(const ir::Module& module, bool arePacked) {
  Constants matrices;
  forEachOperation(module.main->body, [&](const ir::Operation& op) {
    if (op.is<ir::Constant>() && op.tensorType().rank() == 2 &&
        op.tensorType().layout.isRowMajor() != arePacked)
      matrices.push_back(&op);
  });
  return matrices;
}

bool mayBeTwins(ir::Value a, ir::Value b) {
  return std::ranges::is_permutation(a->tensorType().shape, b->tensorType().shape);
}

Optimized runPasses(const ir::Module& module, const CompileOptions& options,
                    transform::PassContext context) {
  const std::vector<ir::Pattern> patterns = patternsOf(options.offload);
  Optimized optimized;
  context.afterPass = [&](const std::string& pass, const ir::Module& result, double seconds) {
    if (pass == "MergeCompositeFunctions") optimized.leftOut = leftOutOf(result, patterns);
    if (options.afterStage) options.afterStage(pass, result, seconds);
  };
  optimized.module = transform::pipeline(patterns)(module, context);
  return optimized;
}

}  // namespace

std::vector<Entry> importEntries(std::span<const NamedModel> models,
                                 const frontend::ImportOptions& options) {
  if (models.size() == 1 && std::holds_alternative<ir::Module>(models[0].source))
    return {{models[0].name,
             {0, moduleOf(models[0].source, options), options, {}, {}},
             {.isOfModule = true}}};
  std::deque<codegen::Digest> digests(models.size());
  std::vector<std::vector<std::string>> dataFiles(models.size());
  std::vector<frontend::EntrySource> sources;
  for (const NamedModel& model : models) {
    const auto note = [&, k = sources.size()](const std::string& location,
                                              std::span<const std::byte> bytes) {
      digests[k].add(bytes);
      if (!location.empty()) dataFiles[k].push_back(location);
    };
    std::visit(
        ir::Overloaded{[](const ir::Module&) {
                         throw UsageError("a module cannot share a library with other models");
                       },
                       [&](const auto& source) { sources.push_back({source, note}); }},
        model.source);
  }
  size_t turn = 0;
  std::vector<Entry> entries;
  try {
    for (frontend::ImportedEntry& entry :
         frontend::importEntries(sources, options, [&](size_t k) { turn = k; })) {
      const size_t k = entry.source;
      std::string name = models[k].name;
      if (entry.isFirstStep()) name += name.empty() ? "first" : "_first";
      Provenance provenance{digests[k].text(), dataFiles[k], entry.assumptions};
      entries.push_back({std::move(name), std::move(entry), std::move(provenance)});
    }
  } catch (const CompileError& error) {
    if (models.size() == 1) throw;
    const auto* file = std::get_if<std::filesystem::path>(&models[turn].source);
    FileError named(file != nullptr ? *file : std::filesystem::path("<" + models[turn].name + ">"),
                    error.what());
    named.details = error.details;
    throw named;
  }
  return entries;
}

std::vector<Optimized> optimizeEntries(std::span<const Entry> entries,
                                       const CompileOptions& options,
                                       transform::PassContext context) {
  std::vector<Optimized> all;
  const auto packedIn = [&](size_t first, size_t end) {
    Constants packed;
    for (size_t k = first; k < end; ++k)
      std::ranges::copy(matricesOf(all[k].module, true), std::back_inserter(packed));
    return packed;
  };
  for (const Entry& entry : entries) {
    context.packedEarlier = packedIn(0, all.size());
    all.push_back(runPasses(entry.imported.module, options, context));
  }
  // An encoder's embedding may be tied to the last layer of a decoder that comes after it.
  for (size_t k = 0; k + 1 < all.size(); ++k) {
    context.packedEarlier = packedIn(0, k);
    context.packedLater = packedIn(k + 1, all.size());
    const Constants tables = matricesOf(all[k].module, false);
    if (std::ranges::find_first_of(tables, context.packedLater, mayBeTwins) != tables.end())
      all[k] = runPasses(entries[k].imported.module, {.offload = options.offload}, context);
  }
  return all;
}

}  // namespace onnx2so::driver
