#include "driver/precision/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "driver/precision/probe.h"
#include "driver/precision/samples.h"
#include "driver/run/measure.h"
#include "ir/kernel/scaled_weights.h"

namespace onnx2so::driver {
namespace {

using ir::Precision;

/// The shares of the bound that the samples may reach, which leave room for inputs not yet seen.
constexpr double kSteeringShare = 0.7, kCheckingShare = 0.85;
/// With fewer, the largest error of the samples says little about that of other inputs.
constexpr size_t kEnoughSamples = 10;
constexpr size_t kSamplesForEachLayer = 2;
/// A lower precision must save this share of a layer's time, which is more than timings vary by.
constexpr double kLeastGain = 0.05;
constexpr int kBisections = 12;

/// For each layer, a place among the precisions, which are in order of their error.
using Levels = std::vector<int>;

/// A library that has been compiled and measured.
struct Trial {
  Choices choices;
  double steeringError, checkingError, seconds;
  uintmax_t bytes;
  std::vector<double> secondsOfLayers;
};

class Search {
 public:
  Search(const ir::Module& imported, const CompileOptions& options)
      : imported_(imported),
        given_(options),
        plain_{.level = options.level,
               .cpu = "native",
               .disabledPasses = options.disabledPasses,
               .offload = options.offload},
        probe_(imported, passContextOf(plain_)) {
    const ir::Target target = passContextOf(plain_).target;
    const auto rateOf = [](const ir::Instruction* row) { return row != nullptr ? row->rate : 0; };
    if (rateOf(instructionForBfloat16(target, ir::Instruction::kCheckedDepth)) >=
        std::max(rateOf(instructionForInt16(target)), 1.0))
      precisions_.insert(precisions_.end() - 1, Precision::BF16);
  }

  Choices run() {
    for (int level = 0; level < std::ssize(precisions_); ++level) {
      show(fmt::format("measuring {}", nameOf(precisions_[level])));
      uniform_.push_back(tried(Levels(layerCount(), level), /*roundsAttention=*/level > 0));
    }
    std::vector<Trial> trials = uniform_;
    if (!holds(uniform_.back()) && layerCount() > 0) {
      if (const std::optional<Trial> mixed = mixedTrial()) trials.push_back(*mixed);
    }
    // One precision for all layers wins if it holds and is faster than the mixture.
    const Trial* best = &trials.front();
    for (const Trial& trial : trials) {
      if (holds(trial) && trial.seconds < best->seconds) best = &trial;
    }
    report(*best);
    return best->choices;
  }

 private:
  size_t layerCount() const { return probe_.layers().size(); }
  std::span<const Sample> steering() const {
    return std::span(samples_).first(samples_.size() / 2);
  }
  std::span<const Sample> checking() const {
    return std::span(samples_).subspan(steering().size());
  }
  bool holds(const Trial& trial) const {
    return std::max(trial.steeringError, trial.checkingError) <= kCheckingShare * given_.maxError;
  }
  void show(const std::string& text) const {
    if (given_.onProgress) given_.onProgress(text);
  }

  /// The first trial, which is in float32, is the reference.
  Trial tried(const Levels& levels, bool roundsAttention) {
    CompileOptions options = plain_;
    for (size_t layer = 0; layer < layerCount(); ++layer)
      options.precisionsOfNodes[probe_.layers()[layer]] = nameOf(precisions_[levels[layer]]);
    for (const std::string& node : probe_.attentions())
      options.precisionsOfNodes[node] = nameOf(precisions_[roundsAttention ? 1 : 0]);
    if (!samples_.empty()) narrowToWhatIsUsed(imported_, options);
    const TemporaryLibrary compiled(imported_, options);
    const Library library(compiled.path());
    const std::unique_ptr<Executor> executor = libraryExecutor(library, 0);
    if (samples_.empty()) samples_ = readSamples(given_.data, *executor);
    Trial trial{options.precisionsOfNodes,
                errorOn(steering(), *executor),
                errorOn(checking(), *executor),
                0,
                std::filesystem::file_size(compiled.path()),
                std::vector<double>(layerCount())};
    measure(library, trial);
    return trial;
  }

  /// The layers of one kernel share its time evenly.
  void measure(const Library& library, Trial& trial) const {
    Context context(library, 1, {.seed = 0});
    LibraryCall call(context, samples_.front().inputs);
    trial.seconds = measureLatency(call, {.seconds = 0.3}).percentile(25);
    const Profile profile = measureSteps(call, {.seconds = 0.3});
    const std::vector<Step> steps = stepsOf(library, nullptr);
    for (size_t k = 0; k < steps.size(); ++k) {
      std::vector<size_t> layers;
      for (const Step::Node& node : steps[k].nodes) {
        const auto [first, end] = std::ranges::equal_range(probe_.layers(), node.name);
        if (first != end) layers.push_back(first - probe_.layers().begin());
      }
      for (const size_t layer : layers)
        trial.secondsOfLayers[layer] +=
            profile.totals[k].seconds / static_cast<double>(layers.size());
    }
  }

  double timeOf(size_t layer, int level) const {
    return uniform_[level].secondsOfLayers[layer] * std::pow(1 + kLeastGain, level);
  }

  double probedError(Executor& probe, const Levels& levels, std::span<const Sample> samples) const {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(levels));
    const ir::Array choices(ir::DType::I32, {std::ssize(levels)}, {bytes.begin(), bytes.end()});
    return errorOn(samples, probe, {choices});
  }

  /// A precision whose error is negligible for the whole model is so for each layer.
  void measureLayers(Executor& probe) {
    const auto samples = steering().first(kSamplesForEachLayer);
    squaredErrors_.assign(layerCount(), std::vector<double>(precisions_.size()));
    for (size_t layer = 0; layer < layerCount(); ++layer) {
      show(fmt::format("measuring layer {} of {}", layer + 1, layerCount()));
      for (int level = 1; level < std::ssize(precisions_); ++level) {
        if (uniform_[level].steeringError < given_.maxError / 4) continue;
        Levels levels(layerCount());
        levels[layer] = level;
        const double error =
            timeOf(layer, level) < timeOf(layer, 0) ? probedError(probe, levels, samples) : 1;
        squaredErrors_[layer][level] = std::pow(std::min(error, 1.0) / given_.maxError, 2);
      }
    }
  }

  /// The price is in whole runs, for an error as large as the bound.
  Levels levelsAt(double logarithmOfPrice) const {
    const double price = std::exp2(logarithmOfPrice) * uniform_.front().seconds;
    Levels levels(layerCount());
    for (size_t layer = 0; layer < layerCount(); ++layer) {
      const auto costOf = [&](int level) {
        return timeOf(layer, level) + price * squaredErrors_[layer][level];
      };
      for (int level = 1; level < std::ssize(precisions_); ++level) {
        if (costOf(level) < costOf(levels[layer])) levels[layer] = level;
      }
    }
    return levels;
  }

  std::optional<Trial> mixedTrial() {
    constexpr double kCheapest = -20, kDearest = 12;
    show("compiling a probe");
    const TemporaryLibrary compiled(probe_.module(precisions_), plain_);
    const std::unique_ptr<Executor> probe = libraryExecutor(Library(compiled.path()), 0);
    measureLayers(*probe);

    show("choosing");
    double low = kCheapest, high = kDearest;
    for (int turn = 0; turn < kBisections; ++turn) {
      const double middle = (low + high) / 2;
      const double error = probedError(*probe, levelsAt(middle), steering());
      (error <= kSteeringShare * given_.maxError ? high : low) = middle;
    }
    Levels failed;
    for (int rise = 0; high + rise < kDearest; ++rise) {
      const Levels levels = levelsAt(high + rise);
      if (levels == failed) continue;
      show("checking");
      Trial trial = tried(levels, /*roundsAttention=*/holds(uniform_[1]));
      if (holds(trial)) return trial;
      failed = levels;
    }
    return std::nullopt;
  }

  void report(const Trial& trial) const {
    if (samples_.size() < kEnoughSamples && given_.import.onNote)
      given_.import.onNote(
          fmt::format("{} samples are few, so other inputs may exceed --max-error; give {} or more",
                      samples_.size(), kEnoughSamples));
    if (!given_.onChosen) return;
    std::vector<std::string> counts;
    for (const Precision precision : precisions_) {
      const auto count =
          std::ranges::count(trial.choices, nameOf(precision), &Choices::value_type::second);
      if (count > 0) counts.push_back(fmt::format("{} in {}", count, nameOf(precision)));
    }
    const Trial& floats = uniform_.front();
    given_.onChosen(fmt::format(
        "Layers: {}.\n"
        "The error is {:.1e} on the {} samples that steered the choice, and {:.1e} on {} others.\n"
        "Beside float32 it has {:.2f} times the size, and {:.2f} times the speed on one thread.\n",
        counts.empty() ? "none" : fmt::to_string(fmt::join(counts, ", ")), trial.steeringError,
        steering().size(), trial.checkingError, checking().size(),
        static_cast<double>(trial.bytes) / static_cast<double>(floats.bytes),
        floats.seconds / trial.seconds));
  }

  const ir::Module& imported_;
  const CompileOptions& given_;
  /// What each trial is compiled with.
  CompileOptions plain_;
  Probe probe_;
  std::vector<Precision> precisions_{Precision::F32, Precision::Tf32, Precision::Int8};
  std::vector<Sample> samples_;
  /// With all layers in each of the precisions.
  std::vector<Trial> uniform_;
  /// By layer and level, as a share of the square of the bound.
  std::vector<std::vector<double>> squaredErrors_;
};

}  // namespace

Choices searchPrecisions(const ir::Module& imported, const CompileOptions& options) {
  return Search(imported, options).run();
}

}  // namespace onnx2so::driver
