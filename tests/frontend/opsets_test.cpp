#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include "frontend/operators/table.h"
#include "frontend/schema.h"
#include "frontend/unsupported.h"
#include "tests/frontend/support.h"

namespace onnx2so::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// Versions that were replaced before any exporter wrote them. onnxruntime has no kernels for them.
constexpr std::string_view kFirstDrafts[] = {"Cast-1",         "Clip-1",  "Concat-1",
                                             "GlobalLpPool-1", "GRU-1",   "LpPool-1",
                                             "Pad-1",          "Split-1", "Tile-1"};

/// After an upgrade of libonnx, the failure of this test is the list of what there is to do.
TEST(Opsets, EachSchemaVersionHasARowThatWasCheckedAgainstIt) {
  std::set<std::string> tasks;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    const std::string name =
        schema.domain().empty() ? schema.Name() : schema.domain() + "." + schema.Name();
    const std::string version = fmt::format("{}-{}", name, schema.SinceVersion());
    if (frontend::whyUnsupported(name) || std::ranges::count(kFirstDrafts, version) > 0) continue;
    const frontend::Operator* row = frontend::findOperator(name, schema.SinceVersion());
    if (row == nullptr) {
      tasks.insert(version + " has no row");
    } else if (schema.SinceVersion() > frontend::newestOpset(schema.domain())) {
      tasks.insert(
          fmt::format("{} would take the row for opset {}, unchecked", version, row->since.opset));
    }
  }
  EXPECT_TRUE(tasks.empty()) << fmt::format("{}\n", fmt::join(tasks, "\n"))
                             << "frontend/schema.cpp says how to move to a later opset.";
}

TEST(Opsets, LibonnxDescribesEachCheckedOpset) {
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  for (const std::string domain : {"", "ai.onnx.ml", "ai.onnx.preview"})
    EXPECT_LE(frontend::newestOpset(domain), ranges.at(domain).second) << domain;
}

TEST(Opsets, ALaterOneIsRefusedWithTheWayOut) {
  const int newest = frontend::newestOpset();
  EXPECT_THAT(importError("g (float[2] x) => (y) { y = Relu(x) }", newest + 1),
              AllOf(HasSubstr(fmt::format("the model uses opset {}, and the newest known is {}",
                                          newest + 1, newest)),
                    HasSubstr("upgrade onnx2so"),
                    HasSubstr(fmt::format("convert_version(model, {})", newest))));
}

TEST(Opsets, SoIsALaterOneOfAnotherDomainOrInAFunction) {
  EXPECT_THAT(importError(R"(g (float[2] x) => (y) { y = local.f(x) }
                             <domain: "local", opset_import: ["ai.onnx.ml": 20]>
                             f (a) => (b) { b = ai.onnx.ml.Binarizer(a) })"),
              HasSubstr("the model uses opset 20 of ai.onnx.ml"));
}

}  // namespace
}  // namespace onnx2so::test
