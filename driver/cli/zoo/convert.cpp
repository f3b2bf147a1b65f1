#include "driver/cli/zoo/convert.h"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <numeric>
#include <thread>

#include "codegen/library/library.h"
#include "driver/cli/command.h"
#include "driver/cli/shared_options.h"
#include "driver/cli/zoo/blockers.h"
#include "driver/cli/zoo/process.h"
#include "driver/machine.h"
#include "driver/tensors/tensor_files.h"
#include "driver/verify/provenance.h"

namespace onnx2so::driver::cli::zoo {
namespace {

namespace fs = std::filesystem;
using Status = Outcome::Status;
using Words = std::vector<std::string>;

constexpr OptionGroup kCompileGroups[] = {kCodeGroup, kBoundGroup, kShapeGroup, kGraphGroup};
constexpr OptionGroup kVerifyGroups[] = {
    kShapeGroup, kGraphGroup, kToleranceGroup, {"", {&kAgainstOption, 1}}};
constexpr Option kBenchOptions[] = {kAgainstOption, {"bind", "", ""}};
constexpr OptionGroup kBenchGroups[] = {{"", kBenchOptions}};

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The report that a subcommand printed, or an empty object.
Json reportOf(const Finished& process) {
  Json report = Json::parse(process.output, nullptr, /*allow_exceptions=*/false);
  return report.is_object() ? report : Json::object();
}

/// The steps of one model, each a subcommand.
class Conversion {
 public:
  Conversion(const Job& job, const Settings& settings, const fs::path& folder)
      : job_(job),
        library_(folder / kLibraryFile),
        timeLimit_(settings.timeLimit),
        limits_{std::chrono::steady_clock::now() + settings.timeLimit, settings.memoryLimit},
        dataSets_(findDataSets(job.data)),
        outcome_{.name = job.name, .flags = wordsOf(job.flags, flagGroups())} {}

  Outcome run() {
    if (compile() && verify()) {
      measure();
      describe();
    }
    return outcome_;
  }

  /// Times the library of `outcome` once more, and keeps the better figures.
  void timeAgain(Outcome& outcome) {
    inspect();
    measure();
    if (outcome_.latencyMs && outcome_.latencyMs < outcome.latencyMs)
      outcome.latencyMs = outcome_.latencyMs;
    if (outcome_.yardsticks && outcome_.yardsticks < outcome.yardsticks)
      outcome.yardsticks = outcome_.yardsticks;
  }

  /// Null if it cannot be read.
  Json manifest() const { return inspection_.value("build", Json()); }

 private:
  Finished launch(const Words& words) const { return runSelf(words, job_.base, limits_); }

  bool compile() {
    const std::string name = codegen::libraryNameFrom(fs::path(job_.name).filename());
    const bool needsSamples = job_.flags.contains("max-error") && !job_.flags.contains("data");
    const Finished compiler = launch(Words{"compile", job_.model, "-o", library_, "--name", name} +
                                     (needsSamples ? Words{"--data", job_.data} : Words()) +
                                     wordsOf(job_.flags, kCompileGroups));
    if (!compiler.succeeded()) {
      if (dropsSharedDim(compiler.errors)) return compile();
      blame(compiler, "compiling");
      if (outcome_.status == Status::Refused)
        outcome_.missingOperators = blockersIn(outcome_.message);
      return false;
    }
    outcome_.compileSeconds = compiler.seconds;
    outcome_.libraryBytes = fs::file_size(library_);
    for (const std::string& line : split(compiler.errors, "\n")) {
      if (line.starts_with("note: the kernel ")) outcome_.slowKernels.push_back(line.substr(6));
    }
    inspect();
    return true;
  }

  /// A --dim that is for many models does not apply to one that lacks the dimension.
  bool dropsSharedDim(const std::string& errors) {
    const auto isLacked = [&](const std::string& dim) {
      const std::string name = dim.substr(0, dim.rfind('='));
      return errors.find(fmt::format("dimension '{}', which no input has", name)) != errors.npos;
    };
    if (!job_.sharesDims || std::erase_if(job_.flags["dim"], isLacked) == 0) return false;
    outcome_.flags = wordsOf(job_.flags, flagGroups());
    return true;
  }

  void inspect() { inspection_ = reportOf(launch({"inspect", library_, "--json"})); }

  /// Notes what a later run compares, and what says which model this was.
  void describe() {
    const fs::path library = library_;
    outcome_.cpu = hostCpu();
    outcome_.libraryDigest = hashOfFiles({&library, 1});
    if (manifest().is_null()) return;
    outcome_.modelDigest = manifest().at("source_blake3");
    for (const auto& [side, ports] :
         {std::pair{"inputs", &outcome_.inputs}, {"outputs", &outcome_.outputs}}) {
      for (const Json& port : inspection_.at(side)) {
        Words dims;
        for (const Json& dim : port.at("shape")) dims.push_back(dim.is_number() ? dim.dump() : "?");
        (*ports)[port.at("name")] =
            fmt::format("{}{}[{}]", port.contains("kind") ? port.value("kind", "") + " of " : "",
                        port.value("type", ""), fmt::join(dims, ", "));
      }
    }
  }

  /// The job's sizes as values of `option`. One list serves many models, so it leaves out those
  /// that this library has no dimension for.
  Words sizesAs(std::string_view option) const {
    Words words;
    if (!job_.flags.contains("size")) return words;
    for (const auto& [name, size] : parseSizes(job_.flags.at("size"))) {
      const auto hasIt = [&](const Json& input) {
        return std::ranges::count(input.at("shape"), Json(name)) > 0;
      };
      if (std::ranges::any_of(inspection_.value("inputs", Json::array()), hasIt))
        words.push_back(fmt::format("--{}={}={}", option, name, size));
    }
    return words;
  }

  bool verify() {
    const Words data = dataSets_.empty() && job_.data == job_.model.parent_path()
                           ? sizesAs("size")
                           : Words{"--data", job_.data};
    const Finished verifier =
        launch(Words{"verify", job_.model, library_, "--json", "--threads=1"} + data +
               wordsOf(job_.flags, kVerifyGroups));
    for (const Json& check : reportOf(verifier).value("checks", Json::array())) {
      outcome_.reference = check.at("reference");
      for (const Json& output : check.at("outputs")) addComparison(check, output);
    }
    if (!verifier.succeeded() && outcome_.passed()) blame(verifier, "verifying");
    return outcome_.passed();
  }

  void addComparison(const Json& check, const Json& output) {
    const auto keepWorst = [&](std::optional<double>& worst, const char* key, auto isBetter) {
      if (output.at(key).is_number() && (!worst || isBetter(*worst, output[key].get<double>())))
        worst = output[key].get<double>();
    };
    keepWorst(outcome_.largestError, "largest_error", std::less());
    keepWorst(outcome_.errorInNorm, "error_in_norm", std::less());
    keepWorst(outcome_.cosine, "cosine", std::greater());
    keepWorst(outcome_.top1, "top_1", std::greater());
    keepWorst(outcome_.top5, "top_5", std::greater());
    if (output.at("passed")) return;
    // An output that could not be compared is not known to be wrong.
    const bool isWrong = output.at("verdict") == "differs" || outcome_.status == Status::Wrong;
    outcome_.status = isWrong ? Status::Wrong : Status::Refused;
    outcome_.message +=
        fmt::format("{}output '{}' of {}: {}", outcome_.message.empty() ? "" : "\n",
                    output.at("name").get<std::string>(),
                    fs::path(check.at("inputs").get<std::string>()).filename().string(),
                    output.at("difference").get<std::string>());
  }

  Json bench(const Words& words) {
    Json report = reportOf(
        launch(Words{"bench", library_, "--model", job_.model, "--json", "--threads=1", "--guard"} +
               words + wordsOf(job_.flags, kBenchGroups)));
    outcome_.sketches.merge(report.value("sketches", decltype(outcome_.sketches)()));
    return report;
  }

  /// Invented inputs may not suit the model, and it then has no latency.
  /// The latency is a median on one thread, taken while other models are being converted.
  void measure() {
    Words inputs = sizesAs("dim");
    if (inputs.empty() && !dataSets_.empty()) inputs = {"--data", dataSets_.front()};
    const Json report = bench(inputs + Words{"--seconds=0.2"});
    // These inputs stay the same if a model is replaced together with its data set.
    if (!inputs.empty()) bench({"--runs=1"});
    if (!report.contains("latency_ms")) return;
    if (report.contains("yardsticks")) outcome_.yardsticks = report["yardsticks"];
    outcome_.latencyMs = report["latency_ms"].at("p50");
    if (report.contains("onnxruntime"))
      outcome_.onnxruntimeLatencyMs = report["onnxruntime"].at("latency_ms").at("p50");
    report.at("dims").get_to(outcome_.dims);
    for (const Json& input : report.at("inputs")) {
      if (input.value("shape", Json()).is_array())
        input["shape"].get_to(outcome_.inputShapes[input.at("name")]);
    }
  }

  void blame(const Finished& process, std::string_view activity) {
    std::string errors = process.errors.substr(0, process.errors.find_last_not_of('\n') + 1);
    if (const std::string prefix = job_.model.string() + ": error: ";
        errors.find(prefix) != std::string::npos) {
      errors.erase(0, errors.find(prefix) + prefix.size());
    }
    const bool isRefusal = process.status == static_cast<int>(ExitStatus::Failed) ||
                           process.status == static_cast<int>(ExitStatus::WrongUsage);
    outcome_.status = process.timedOut ? Status::TimedOut
                      : isRefusal      ? Status::Refused
                                       : Status::Crashed;
    if (process.timedOut) {
      outcome_.message = fmt::format("still {} after {} s", activity, timeLimit_.count());
    } else if (process.signal != 0) {
      outcome_.message =
          fmt::format("{} while {}\n{}", strsignal(process.signal), activity, errors);
    } else {
      outcome_.message = errors;
    }
  }

  Job job_;
  std::string library_;
  std::chrono::seconds timeLimit_;
  ProcessLimits limits_;
  std::vector<fs::path> dataSets_;
  Outcome outcome_;
  Json inspection_ = Json::object();
};

Outcome reuseOrConvert(const Job& job, const Settings& settings) {
  const fs::path folder = settings.folderOf(job);
  const std::string key = keyOf(job);
  std::optional<Outcome> kept = readEntry(folder, key, job);
  if (!kept && settings.cache) {
    settings.cache->fetch(key, folder);
    kept = readEntry(folder, key, job);
  }
  if (kept) {
    kept->name = job.name;
    kept->reused = true;
    return *kept;
  }

  fs::create_directories(folder);
  removeEntry(folder);
  Conversion conversion(job, settings, folder);
  const Outcome outcome = conversion.run();
  if (!outcome.passed()) {
    removeEntry(folder);
  } else if (const Json manifest = conversion.manifest(); !manifest.is_null()) {
    writeEntry(folder, key, outcome, manifest);
    if (settings.cache) settings.cache->store(key, folder);
  }
  return outcome;
}

Outcome convert(const Job& job, const Settings& settings) {
  Outcome outcome{.name = job.name};
  try {
    outcome = reuseOrConvert(job, settings);
  } catch (const std::exception& error) {
    outcome.status = Status::Refused;
    outcome.message = error.what();
  }
  outcome.knownFailure = job.knownFailure;
  return outcome;
}

/// The file is parsed into memory and some weights are then transformed. External data is mapped.
int64_t memoryNeedOf(const Job& job) {
  constexpr int64_t kBase = int64_t{300} << 20;
  std::error_code absent;
  const uintmax_t bytes = fs::file_size(job.model, absent);
  return kBase + (absent ? 0 : 4 * static_cast<int64_t>(bytes));
}

/// Hands out jobs, the largest that fits in the memory left first.
class Queue {
 public:
  explicit Queue(std::span<const Job> jobs) : waiting_(jobs.size()) {
    std::ranges::transform(jobs, std::back_inserter(needs_), memoryNeedOf);
    std::iota(waiting_.begin(), waiting_.end(), 0);
    std::ranges::stable_sort(waiting_, {}, [&](size_t job) { return -needs_[job]; });
  }

  std::optional<size_t> take() {
    std::unique_lock lock(mutex_);
    const auto fits = [&](size_t job) { return inUse_ == 0 || inUse_ + needs_[job] <= available_; };
    freed_.wait(lock, [&] { return waiting_.empty() || fits(waiting_.back()); });
    if (waiting_.empty()) return std::nullopt;
    const auto place = std::ranges::find_if(waiting_, fits);
    const size_t job = *place;
    waiting_.erase(place);
    inUse_ += needs_[job];
    return job;
  }

  void finish(size_t job, const std::function<void()>& announce) {
    const std::scoped_lock lock(mutex_);
    inUse_ -= needs_[job];
    announce();
    freed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<int64_t> needs_;
  std::vector<size_t> waiting_;
  const int64_t available_ = availableMemory();
  int64_t inUse_ = 0;
};

}  // namespace

std::vector<Outcome> convertAll(std::span<const Job> jobs, const Settings& settings,
                                const std::function<void(const Outcome&)>& onOutcome) {
  std::vector<Outcome> outcomes(jobs.size());
  Queue queue(jobs);
  std::vector<std::jthread> workers;
  for (int worker = 0; worker < settings.parallelJobs; ++worker) {
    workers.emplace_back([&] {
      while (const std::optional<size_t> job = queue.take()) {
        outcomes[*job] = convert(jobs[*job], settings);
        queue.finish(*job, [&] { onOutcome(outcomes[*job]); });
      }
    });
  }
  workers.clear();
  return outcomes;
}

void timeAgain(const Job& job, const Settings& settings, Outcome& outcome) {
  Conversion(job, settings, settings.folderOf(job)).timeAgain(outcome);
}

}  // namespace onnx2so::driver::cli::zoo
