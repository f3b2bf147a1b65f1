#include "driver/cli/verify_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/error.h"
#include "driver/onnxruntime/api.h"

namespace onnx2so::driver::cli {
namespace {

using Kind = Verdict::Kind;

/// Up to this error in norm, a failure is a near miss.
constexpr double kNearMiss = 1e-3;

Json orNull(const auto& optional) { return optional ? Json(*optional) : Json(); }

const char* nameOf(Reference reference) {
  switch (reference) {
    case Reference::Stored: return "stored";
    case Reference::Interpreter: return "interpreter";
    case Reference::Onnxruntime: return "onnxruntime";
  }
  ONNX2SO_UNREACHABLE();
}

std::string textOf(Reference reference) {
  switch (reference) {
    case Reference::Stored: return "the stored outputs";
    case Reference::Interpreter: return "the interpreter";
    case Reference::Onnxruntime: return "onnxruntime " + ort::version();
  }
  ONNX2SO_UNREACHABLE();
}

const char* nameOf(Kind kind) {
  switch (kind) {
    case Kind::Empty: return "empty";
    case Kind::NothingFinite: return "nothing_finite";
    case Kind::IllConditioned: return "ill_conditioned";
    case Kind::Agrees: return "agrees";
    case Kind::Differs: return "differs";
  }
  ONNX2SO_UNREACHABLE();
}

/// Empty if it agrees.
std::string reasonOf(const Verdict& verdict) {
  switch (verdict.kind) {
    case Kind::Empty: return "it is empty, so there is nothing to compare";
    case Kind::NothingFinite: return "it has nothing finite to compare";
    case Kind::IllConditioned:
      return "rounding alone moves most of it too far to tell right from wrong";
    case Kind::Agrees:
    case Kind::Differs: return verdict.comparison.difference;
  }
  ONNX2SO_UNREACHABLE();
}

std::string textOf(const Similarity& similarity) {
  std::string text = fmt::format("largest error {:.2g}", similarity.largestError());
  if (const auto error = similarity.errorInNorm()) text += fmt::format(", in norm {:.2g}", *error);
  if (const auto cosine = similarity.cosine()) text += fmt::format(", cosine {:.7f}", *cosine);
  if (const auto share = similarity.top1()) text += fmt::format(", top-1 {:.4g}%", 100 * *share);
  if (const auto share = similarity.top5()) text += fmt::format(", top-5 {:.4g}%", 100 * *share);
  return text;
}

std::string textOf(const Divergence& divergence) {
  std::string text = fmt::format("the first kernel that diverges is number {}, {}: {}\n",
                                 divergence.index, divergence.kernel.name, divergence.difference);
  for (const auto& [name, type] : divergence.kernel.nodes)
    text += printable(fmt::format("  in node '{}' ({})", name, type)) + "\n";
  return text;
}

bool isNearMiss(const Check::Output& output) {
  if (output.verdict.kind != Kind::Differs) return true;
  const double error = output.similarity.errorInNorm().value_or(0);
  // One huge element can make the error in norm tiny.
  return error > 0 && error < kNearMiss && output.similarity.largestError() < 1;
}

/// Why no kernel is named, if one was looked for.
std::optional<std::string> noteOn(const Verifier& verifier, const Check& check) {
  if (!check.hasSearched || check.divergence) return std::nullopt;
  if (check.searchError) return "cannot look for the kernel at fault: " + *check.searchError;
  if (verifier.drawsRandomNumbers() && check.reference != Reference::Interpreter)
    return "no kernel diverges from the optimised IR, and another engine draws other random "
           "numbers";
  if (std::ranges::all_of(check.outputs, isNearMiss)) {
    return "no kernel diverges from the optimised IR, and the error is small, though more than "
           "rounding explains; if the reference is only that exact, allow it with --rtol or --atol";
  }
  return fmt::format(
      "no kernel diverges from the optimised IR, and the error is large, which leaves the passes "
      "(try -O0), the importer{} and the reference",
      check.reference == Reference::Onnxruntime ? "" : " (try --against onnxruntime)");
}

void addCheck(Report& report, const Verifier& verifier, const Check& check) {
  Json outputs = Json::array();
  Table table("<<<<");
  std::vector<std::string> quantised;
  for (size_t i = 0; i < check.outputs.size(); ++i) {
    const Port& port = verifier.outputs()[i];
    const auto& [found, verdict, similarity] = check.outputs[i];
    // What one check could not compare, another may have.
    const bool passed = verdict.kind != Kind::Differs &&
                        (verifier.passes(i) || verifier.verdictOn(i) == Kind::Differs);
    Json& entry = outputs.emplace_back(toJson(port, found));
    entry.update({{"passed", passed},
                  {"verdict", nameOf(verdict.kind)},
                  {"mismatches", verdict.comparison.mismatches},
                  {"largest_error", similarity.largestError()},
                  {"error_in_norm", orNull(similarity.errorInNorm())},
                  {"cosine", orNull(similarity.cosine())},
                  {"top_1", orNull(similarity.top1())},
                  {"top_5", orNull(similarity.top5())},
                  {"quantised_tolerance", verdict.allowsForQuantisation},
                  {"difference", passed ? Json() : Json(reasonOf(verdict))}});
    const bool agrees = verdict.kind == Kind::Agrees;
    table.add({!passed  ? "FAILED"
               : agrees ? "ok"
                        : "-",
               port.name, typeText(found), agrees ? textOf(similarity) : reasonOf(verdict)});
    if (!agrees && similarity.largestError() > 0) table.add({"", "", "", textOf(similarity)});
    if (verdict.allowsForQuantisation) quantised.push_back("'" + printable(port.name) + "'");
  }

  const std::optional<std::string> note = noteOn(verifier, check);
  Json divergence;
  if (check.divergence) {
    divergence = {{"index", check.divergence->index},
                  {"kernel", toJson(check.divergence->kernel)},
                  {"difference", check.divergence->difference}};
  }
  report.json["checks"].push_back({{"inputs", check.source},
                                   {"reference", nameOf(check.reference)},
                                   {"trials", check.trials},
                                   {"outputs", outputs},
                                   {"quantised_tolerance", !quantised.empty()},
                                   {"divergence", divergence},
                                   {"note", orNull(note)}});
  report.text += fmt::format("{}{}, against {}:\n{}", printable(check.source),
                             check.trials > 1 ? fmt::format(" ({} trials)", check.trials) : "",
                             textOf(check.reference), table.text());
  if (!quantised.empty()) {
    report.text +=
        fmt::format("note: quantised activations may round either way, which {} allows for\n",
                    fmt::join(quantised, ", "));
  }
  if (check.divergence) report.text += textOf(*check.divergence);
  if (note) report.text += fmt::format("note: {}\n", printable(*note));
}

/// Tells whether every output is within `bound` in every check.
bool addBound(Report& report, const Verifier& verifier, double bound) {
  report.json["over_max_error"] = Json::array();
  for (size_t i = 0; i < verifier.outputs().size(); ++i) {
    double worst = 0;
    for (const Check& check : verifier.checks())
      worst = std::max(worst, check.outputs[i].similarity.errorInNorm().value_or(0));
    if (worst <= bound) continue;
    const std::string& name = verifier.outputs()[i].name;
    report.json["over_max_error"].push_back(name);
    report.text += fmt::format("'{}' is off by {:.2g} of its norm, which exceeds --max-error\n",
                               printable(name), worst);
  }
  return report.json["over_max_error"].empty();
}

}  // namespace

bool addFindings(Report& report, const Verifier& verifier, const Circumstances& circumstances) {
  const auto& [isOwnModel, roundingOptions, maxError] = circumstances;
  for (const Check& check : verifier.checks()) addCheck(report, verifier, check);
  bool passed = !maxError || addBound(report, verifier, *maxError), lacksEvidence = false;
  for (size_t i = 0; i < verifier.outputs().size(); ++i) {
    passed = passed && verifier.passes(i);
    lacksEvidence |= !verifier.passes(i) && verifier.verdictOn(i) != Kind::Differs;
  }
  if (lacksEvidence)
    report.text += "help: give inputs that the model is made for, with -i or --data\n";
  if (!verifier.canImport()) {
    report.text +=
        "note: the model could not be imported to match the library (repeat --bind?), "
        "so each float was judged by its tensor's median magnitude\n";
  }
  if (!roundingOptions.empty() && !maxError) {
    report.text += fmt::format(
        "note: the library was compiled with {}, so an error is expected; --max-error bounds it\n",
        printable(fmt::to_string(fmt::join(roundingOptions, " and "))));
  }
  if (isOwnModel == false) {
    report.text +=
        "note: the library was not compiled from this model: the hash that it records is "
        "that of other files\n";
  }
  report.json["compiled_from_model"] = orNull(isOwnModel);
  report.json["passed"] = passed;
  report.text += passed ? "passed\n" : "FAILED\n";
  return passed;
}

}  // namespace onnx2so::driver::cli
