#include "driver/verify/verifier.h"

#include <algorithm>
#include <cmath>

#include "driver/onnxruntime/executor.h"
#include "driver/tensors/tensor_files.h"
#include "driver/verify/rounding_noise.h"

namespace onnx2so::driver {
namespace {

using Kind = Verdict::Kind;

bool hasFloat(std::span<const PortValues> runs, bool (*matches)(double)) {
  for (const PortValues& values : runs) {
    for (const ir::PortValue& value : values) {
      for (const ir::Array& item : value.items()) {
        for (int64_t i = 0; ir::isFloat(item.element()) && i < item.count(); ++i)
          if (matches(item.at(i).real())) return true;
      }
    }
  }
  return false;
}

}  // namespace

Verifier::Verifier(Library library, Options options)
    : library_(std::move(library)),
      options_(std::move(options)),
      tested_(libraryExecutor(library_, options_.threads, kVerifySeed)) {
  try {
    imported_ = importLike(library_, options_.model, options_.import);
  } catch (const CompileError&) {
    // Stored outputs can be compared without it.
    importError_ = std::current_exception();
  }
  if (options_.isAgainstOnnxruntime)
    onnxruntime_ =
        std::make_unique<ort::Executor>(imported(), options_.threads, /*optimises=*/false);
}

const ImportedModel& Verifier::imported() const {
  if (!imported_) std::rethrow_exception(importError_);
  return *imported_;
}

Executor& Verifier::reference() {
  if (onnxruntime_) return *onnxruntime_;
  if (!interpreter_)
    interpreter_ = interpreterExecutor(imported().module, options_.evaluator, kVerifySeed);
  return *interpreter_;
}

Reference Verifier::referenceKind() const {
  return onnxruntime_ ? Reference::Onnxruntime : Reference::Interpreter;
}

/// For a model with state, the data sets are one stream of runs, and hold no files for the state.
void Verifier::checkDataSet(const std::filesystem::path& dataSet) {
  const Signature& signature = tested_->signature();
  if (signature.state.empty()) history_.clear();
  const PortValues& inputs = history_.emplace_back(readInputs(dataSet, signature));
  const std::optional<PortValues> stored =
      onnxruntime_ ? std::nullopt : readOutputs(dataSet, signature);
  checks_.push_back({dataSet.string(), stored ? Reference::Stored : referenceKind()});
  compareRun(checks_.back(), history_, stored ? *stored : reference().run(inputs));
}

Verifier::Trial Verifier::acceptedTrial(const InputInventor& inventor, int trial,
                                        int64_t loopLimit) {
  const ir::Module& module = imported().module;
  for (int caution = 0;; ++caution) {
    Trial accepted{.runs = inventor.invent(trial, caution)};
    const std::unique_ptr<Executor> interpreter =
        interpreterExecutor(module, options_.evaluator, kVerifySeed, LoopLimit(module, loopLimit));
    if (onnxruntime_) onnxruntime_->resetState();
    try {
      for (const PortValues& inputs : accepted.runs) {
        // The interpreter goes first, as it refuses what might crash or hang onnxruntime.
        const PortValues interpreted = interpreter->run(inputs);
        accepted.expected.push_back(onnxruntime_ ? onnxruntime_->run(inputs) : interpreted);
      }
    } catch (const LoopTooLong&) {
      if (accepted.expected.empty()) throw;
    } catch (const CompileError&) {
      // The first run counts even if given inputs do not suit the state that they leave.
      if (accepted.expected.empty() && caution == InputInventor::kMostCaution) throw;
    }
    if (!accepted.expected.empty()) return accepted;
  }
}

void Verifier::checkTrials(const InputInventor& inventor, const std::string& source,
                           bool areGiven) {
  hasInvented_ = !areGiven;
  std::optional<CompileError> refusal;
  std::optional<int> longTrial;
  bool hasCompleteTrial = false;
  for (int trial = 0; trial < inventor.trialCount() && !isAnyOutput(Kind::Differs); ++trial) {
    Trial accepted;
    try {
      accepted = acceptedTrial(inventor, trial, areGiven ? INT64_MAX : LoopLimit::kUsual);
    } catch (const LoopTooLong&) {
      longTrial = longTrial.value_or(trial);
    } catch (const CompileError& error) {
      refusal = refusal.value_or(error);
    }
    if (accepted.expected.empty()) continue;
    const bool isFinite = !hasFloat(accepted.expected, [](double x) { return !std::isfinite(x); });
    // Engines overflow at different points, so that is compared only for want of anything better.
    if (isFinite || !InputInventor::isExtreme(trial) || !hasCompleteTrial)
      compareTrial(accepted, source);
    hasCompleteTrial |= !hasFloat(accepted.expected, [](double x) { return std::isnan(x); });
  }
  // If no inputs end a loop soon, the model may just be one that takes long.
  if (checks_.empty() && longTrial)
    compareTrial(acceptedTrial(inventor, *longTrial, INT64_MAX), source);
  if (!checks_.empty()) return;
  if (!areGiven)
    refusal->details.emplace_back(
        "help: no invented inputs suit the model; give some with -i or --data");
  throw CompileError(*refusal);
}

void Verifier::compareTrial(const Trial& trial, const std::string& source) {
  tested_->resetState();
  for (size_t run = 0; run < trial.expected.size(); ++run) {
    if (run == checks_.size()) {
      checks_.push_back(
          {run == 0 ? source : source + " again, on the state that they left", referenceKind()});
    }
    compareRun(checks_[run], std::span(trial.runs).first(run + 1), trial.expected[run]);
  }
}

void Verifier::compareRun(Check& check, std::span<const PortValues> runs,
                          const PortValues& expected) {
  const bool hadFailed = isAnyOutput(Kind::Differs);
  const PortValues found = tested_->run(runs.back());
  const bool isOnGpu = std::ranges::any_of(stepsOf(library_, nullptr), &Step::onGpu);
  const Judge judge{imported_ ? &imported_->module : nullptr, *options_.evaluator,
                    options_.tolerance, isOnGpu, roundingOf(library_)};
  const std::vector<Verdict> verdicts =
      judge(runs, found, expected, check.reference != Reference::Interpreter);
  ++check.trials;
  for (size_t i = 0; i < found.size(); ++i) {
    if (i == check.outputs.size()) check.outputs.push_back({found[i]});
    Check::Output& output = check.outputs[i];
    const bool allowed = output.verdict.allowsForQuantisation || verdicts[i].allowsForQuantisation;
    if (verdicts[i].kind > output.verdict.kind) output.verdict = verdicts[i];
    output.verdict.allowsForQuantisation = allowed;
    // The figures of a failure are those of the trial that failed.
    if (verdicts[i].kind == Kind::Differs) output = {found[i], verdicts[i]};
    output.similarity.add(found[i], expected[i]);
  }
  // Looking inside is slow, and once is enough. It starts from fresh state.
  if (!hadFailed && isAnyOutput(Kind::Differs) && runs.size() == 1) lookInside(check, runs.front());
}

void Verifier::lookInside(Check& check, const PortValues& inputs) const {
  check.hasSearched = true;
  try {
    check.divergence =
        findDivergence(library_, moduleBehind(library_, options_.model, options_.import), inputs,
                       *options_.evaluator, options_.tolerance, options_.threads);
  } catch (const CompileError& error) {
    check.searchError = error.what();
  }
}

bool Verifier::drawsRandomNumbers() const {
  return std::ranges::any_of(tested_->signature().state, drivesRandomOperators);
}

Kind Verifier::verdictOn(size_t output) const {
  Kind kind = Kind::Empty;
  for (const Check& check : checks_)
    if (check.trials > 0) kind = std::max(kind, check.outputs[output].verdict.kind);
  return kind;
}

bool Verifier::isAnyOutput(Kind kind) const {
  for (size_t i = 0; i < outputs().size(); ++i)
    if (verdictOn(i) == kind) return true;
  return false;
}

bool Verifier::passes(size_t output) const {
  if (verdictOn(output) != Kind::Empty) return verdictOn(output) == Kind::Agrees;
  const auto isZero = [](const Dimension& dim) { return dim.bounds.high == 0; };
  return std::ranges::any_of(outputs()[output].dims, isZero) ||
         (!hasInvented_ && isAnyOutput(Kind::Agrees));
}

}  // namespace onnx2so::driver
