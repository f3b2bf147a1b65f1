#include "driver/options/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "driver/error.h"
#include "ir/model/last_position.h"

namespace onnx2so::ir {

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): JSON's library names these.
void to_json(nlohmann::json& json, const Interval& bounds) { json = {bounds.low, bounds.high}; }

/// A size, or the least and the greatest.
void from_json(const nlohmann::json& json, Interval& bounds) {
  bounds = json.is_array() ? Interval{json.at(0), json.at(1)} : Interval{json, json};
  if (bounds.low < 0 || bounds.low > bounds.high)
    throw std::invalid_argument("a size must not be negative, nor a range empty");
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

}  // namespace onnx2so::ir

namespace onnx2so::driver {
namespace {

using frontend::ImportOptions;
using nlohmann::json;
using Field = CompileOption::Field;

auto& memberOf(auto& options, auto CompileOptions::* member) { return options.*member; }
auto& memberOf(auto& options, auto ImportOptions::* member) { return options.import.*member; }

/// Whether each number of `given` is in `held` too. JSON's library cuts one down to fit.
bool isKept(const json& given, const json& held) {
  if (given.is_number()) return held.is_array() ? held.front() == given : held == given;
  if (given.is_primitive()) return true;
  return std::equal(given.begin(), given.end(), held.begin(), held.end(), isKept);
}

Field field(auto member, auto parse) {
  return {[=](CompileOptions& options, const Given& given) {
            memberOf(options, member) = std::invoke(parse, given);
          },
          [=](CompileOptions& options, const json& value) {
            auto& held = memberOf(options, member);
            held = value.get<std::remove_reference_t<decltype(held)>>();
            if (!isKept(value, held)) throw std::invalid_argument("it does not fit");
          },
          [=](const CompileOptions& options) { return json(memberOf(options, member)); }};
}

Field text(auto member) { return field(member, &Given::single); }
Field list(auto member) { return field(member, &Given::list); }
Field flag(auto member) {
  return field(member, [](const Given&) { return true; });
}
Field byName(auto member, auto parse) {
  return field(member, [=](const Given& given) { return given.assignments(parse); });
}

int parseLevel(const Given& given) {
  return static_cast<int>(parseInteger(given.single(), given.option, 0, 3));
}

double parseBound(const Given& given) {
  const double bound = parseAmount(given.single(), given.option);
  if (bound == 0) throw UsageError("--max-error must be above 0");
  return bound;
}

std::map<std::string, int> parseLastPositions(Given given) {
  for (std::string& text : given.values) {
    if (text.find('=') == std::string::npos) text += fmt::format("={}", ir::kUsualPositionAxis);
  }
  return given.assignments(+[](const std::string& axis) {
    return static_cast<int>(parseInteger(axis, "last-position", -64, 63));
  });
}

/// "auto" may stand among the pairs.
Field state() {
  Field pairs = field(&ImportOptions::state, [](Given given) {
    std::erase(given.values, "auto");
    return given.assignments();
  });
  return {[=](CompileOptions& options, const Given& given) {
            pairs.parse(options, given);
            options.import.findsState = std::ranges::count(given.values, "auto") > 0;
          },
          pairs.set,
          [=](const CompileOptions& options) {
            return options.import.findsState ? json("auto") : pairs.get(options);
          }};
}

/// As JSON these are only names. The values stay with whoever gave them.
Field bindings() {
  return {
      [](CompileOptions& options, const Given& given) {
        options.import.bindings = given.assignments(parseBinding);
      },
      [](CompileOptions& options, const json& names) {
        for (const std::string& name : names.get<std::vector<std::string>>()) {
          if (!options.import.bindings.contains(name))
            throw CompileError(fmt::format("the library was compiled with --bind {}=...", name));
        }
        std::erase_if(options.import.bindings, [&](const auto& bound) {
          return std::ranges::count(names, json(bound.first)) == 0;
        });
      },
      [](const CompileOptions& options) {
        json names = json::array();
        for (const auto& [name, value] : options.import.bindings) names.push_back(name);
        return names;
      }};
}

}  // namespace

std::span<const CompileOption> compileOptionTable() {
  using enum Section;
  // clang-format off
  static const CompileOption kTable[] = {
      {Output, {"name", "NAME", "the prefix in the header and of the entry symbol"},
       "name", nullptr, text(&CompileOptions::name)},
      {Output, {"arch", "x86_64|aarch64", "compile for another architecture than this machine's"},
       "arch", "arch", text(&CompileOptions::architecture)},
      {Output, {"external-weights", nullptr, "write the weights to a file beside the library"},
       "external_weights", "external_weights", flag(&CompileOptions::hasExternalWeights)},

      {Bound, {"max-error", "E", "choose each layer's precision, for this relative error"},
       "max_error", nullptr, field(&CompileOptions::maxError, parseBound)},
      {Bound, {"data", "DIR", "the samples to choose by, in test_data_set_N/"},
       "data", nullptr, text(&CompileOptions::data)},

      {Code, {"target", "llvm|cuda", "what runs the model: the CPU (default), or an NVIDIA GPU"},
       "target", "target", text(&CompileOptions::target)},
      {Code, {"gpu", "sm_80[,...]", "the GPUs that get machine code (default: sm_80,sm_90)"},
       "gpu", "gpus", list(&CompileOptions::gpus)},
      {Code, {"precision", "f32|tf32|f16|bf16|int8", "what products may round to (default: f32)"},
       "precision", "precision", text(&CompileOptions::precision)},
      {Code, {"weights", "f16|int8|int4", "store large float matrices so (default: f32)"},
       "weights", "weights", text(&CompileOptions::weights)},
      {Code, {"choices", "FILE", "the precision of each layer; --max-error writes it"},
       "choices", nullptr, text(&CompileOptions::choices)},
      {Code, {"opt-level,O", "0..3", "how much to optimise (default: 3)"},
       "opt_level", "opt_level", field(&CompileOptions::level, parseLevel)},
      {Code, {"cpu", "NAME[,NAME...]",
              "auto (default: this CPU and all lower levels), native, portable, or LLVM's names"},
       "cpu", "cpu", text(&CompileOptions::cpu)},
      {Code, {"offload", "dnnl", "have an outside library run what it can: dnnl or cublas"},
       "offload", "offload", list(&CompileOptions::offload)},
      {Code, {"disable-pass", "PASS", "leave out an optimisation"},
       "disable_pass", "disabled_passes", list(&CompileOptions::disabledPasses)},

      {Shapes, {"dim", "NAME=N[..M]", "fix a dynamic dimension, or bound it"},
       "dims", "dims", byName(&ImportOptions::dims, parseBounds)},
      {Shapes, {"shape", "INPUT=1x3x224x224", "fix the shape of an input"},
       "shapes", "shapes", byName(&ImportOptions::shapes, parseShape)},

      {Graph, {"bind", "INPUT=VALUES|FILE",
               "turn an input into a constant: 1,2,3 or a .npy or .pb file"},
       "bind", "bound_inputs", bindings()},
      {Graph, {"feed", "A,B", "make ordinary inputs of these, which have initializers"},
       "feed", "fed", list(&ImportOptions::fed)},
      {Graph, {"rank", "INPUT=N",
               "choose the rank of an input, or of its items, if the model has none"},
       "ranks", "ranks", byName(&ImportOptions::ranks, parseRank)},
      {Graph, {"outputs", "A,B", "keep only these tensors, inner ones too"},
       "outputs", "outputs", list(&ImportOptions::outputs)},
      {Graph, {"state", "OUTPUT=INPUT|auto",
               "keep an output as that input of the next run; auto finds a KV cache by its names"},
       "state", "state", state()},
      {Graph, {"cache", "f32|f16", "store a KV cache of float32 so (default: f32)"},
       "cache", "cache", text(&ImportOptions::cache)},
      {Graph, {"last-position", "OUTPUT[=AXIS]",
               "compute only the last index of that axis (default: -2), as generating text needs"},
       "last_position", "last_position", field(&ImportOptions::lastPositions, parseLastPositions)},
      {Graph, {"independent-dims", nullptr,
               "let input dimensions differ although they share a name"},
       "independent_dims", "independent_dims", flag(&ImportOptions::independentDims)},
  };
  // clang-format on
  return kTable;
}

bool CompileOption::isSetIn(const CompileOptions& options) const {
  return field.get(options) != field.get({});
}

const Option& usageOf(std::string_view longName) {
  const auto nameOf = [](const CompileOption& row) { return row.usage.longName(); };
  const auto row = std::ranges::find(compileOptionTable(), longName, nameOf);
  ONNX2SO_CHECK(row != compileOptionTable().end());
  return row->usage;
}

void setByKeywords(CompileOptions& options, std::string_view keywords) {
  const json given = json::parse(keywords);
  for (const CompileOption& row : compileOptionTable()) {
    if (!given.contains(row.keyword)) continue;
    const json& value = given[row.keyword];
    const auto refuse = [&](std::string_view cause) {
      throw UsageError(fmt::format("{} cannot be {}{}", row.keyword, value.dump(), cause));
    };
    try {
      value.is_string() && row.usage.value != nullptr
          ? row.field.parse(options, {row.usage.longName(), {value.get<std::string>()}})
          : row.field.set(options, value);
    } catch (const json::exception&) {
      refuse("");
    } catch (const std::invalid_argument& error) {
      refuse(fmt::format(": {}", error.what()));
    }
  }
}

}  // namespace onnx2so::driver
