// The subcommands `zoo`, `merge` and `accept`.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "driver/cache.h"
#include "driver/cli/command.h"
#include "driver/cli/shared_options.h"
#include "driver/cli/zoo/baseline.h"
#include "driver/cli/zoo/convert.h"
#include "driver/error.h"
#include "driver/files.h"
#include "driver/machine.h"
#include "driver/own_files.h"

namespace onnx2so::driver::cli {
namespace {

namespace fs = std::filesystem;
using namespace zoo;

constexpr Option kReportOptions[] = {
    {"output,o", "FOLDER", "where the reports and the libraries go"},
    {"baseline", "OLD.json",
     "fail on what is worse than in that report, and allow what failed there"},
    {"max-slowdown", "FACTOR", "with --baseline, also fail on latency that grows this many times"},
    {"max-change", "SHARE", "with --baseline, how far an output may move (default: 0.01)"},
    kJsonOption,
};

constexpr Option kChoiceOptions[] = {
    {"only", "NAME", "convert just this model; may be repeated"},
    {"shard", "I/N", "convert the I-th of N parts, counted from 1"},
    {"allow", "NAME", "let this model fail; may be repeated"},
    {"list", nullptr, "print the models' names, and convert nothing"},
};

constexpr Option kResourceOptions[] = {
    {"jobs,j", "N", "models at once, memory allowing (default: all cores)"},
    {"timeout", "SECONDS", "the time that one model may take (default: 600)"},
    {"memory", "GB", "the heap that one model may take (default: all that is free)"},
    {"cache", "FOLDER", "the cache (default: ~/.cache/onnx2so/libraries)"},
    {"cache-size", "GB", "its limit; 0 turns it off (default: 20)"},
};

constexpr Option kAcceptOptions[] = {{"baseline", "FILE", "the report to change, or to make"}};

constexpr int kMostRetimings = 8;
constexpr const char* kJsonReport = "report.json";
constexpr const char* kJunitReport = "junit.xml";
constexpr const char* kMarkdownReport = "summary.md";
constexpr const char* kHtmlReport = "report.html";

void refuseToReplaceOthersReports(const fs::path& output) {
  for (const char* name : {kJsonReport, kJunitReport, kMarkdownReport, kHtmlReport})
    refuseToReplaceOthers(output / name, OwnFile::ZooResult);
}

fs::path outputOf(const Arguments& arguments) {
  const std::optional<std::string> folder = arguments.value("output");
  if (!folder) throw UsageError("say where the results go: -o FOLDER");
  return fs::absolute(*folder);
}

std::optional<Baseline> baselineOf(const Arguments& arguments) {
  if (const std::optional<std::string> file = arguments.value("baseline")) {
    if (!fs::exists(*file))
      throw FileError(*file, "there is no such baseline; make it with 'onnx2so accept'");
    return Baseline{readSummary(*file), arguments.amount("max-slowdown"),
                    arguments.amount("max-change").value_or(0.01)};
  }
  for (const char* option : {"max-slowdown", "max-change"})
    if (arguments.has(option)) throw UsageError(fmt::format("--{} needs --baseline", option));
  return std::nullopt;
}

Shard shardOf(const Arguments& arguments) {
  const std::vector<std::string> parts = split(arguments.value("shard").value_or("1/1"), "/");
  if (parts.size() != 2) throw UsageError("--shard needs I/N, such as 1/4");
  const int64_t count = parseInteger(parts[1], "shard", 1, 100'000);
  return {static_cast<int>(parseInteger(parts[0], "shard", 1, count)), static_cast<int>(count)};
}

int64_t bytesOf(const Arguments& arguments, const std::string& option, int64_t fallback) {
  const std::optional<double> gigabytes = arguments.amount(option);
  return gigabytes ? static_cast<int64_t>(std::min(*gigabytes, 1e9) * 1e9) : fallback;
}

std::optional<Cache> cacheOf(const Arguments& arguments) {
  const int64_t bytes = bytesOf(arguments, "cache-size", 20'000'000'000);
  if (bytes == 0) return std::nullopt;
  if (const std::optional<std::string> folder = arguments.value("cache"))
    return Cache(*folder, bytes);
  if (const std::optional<fs::path> root = cacheRoot()) return Cache(*root / "libraries", bytes);
  return std::nullopt;
}

std::vector<Job> allJobs(const Arguments& arguments) {
  Flags flags = flagsIn(arguments);
  flags.erase("cache");  // Here it is the zoo's own; only a manifest can ask for a KV cache's type.
  return findJobs(arguments.operands().front(), arguments.value("output").value_or(""), flags);
}

std::vector<Job> chosenJobs(std::vector<Job> all, const Arguments& arguments) {
  const auto named = [&](const std::string& name) -> Job& {
    const auto job = std::ranges::find(all, name, &Job::name);
    if (job == all.end())
      throw UsageError(fmt::format("there is no model '{}'; --list names them", name));
    return *job;
  };
  for (const std::string& name : arguments.values("allow")) named(name).knownFailure = "--allow";
  const std::vector<std::string> only = arguments.values("only");
  std::ranges::for_each(only, named);

  const Shard shard = shardOf(arguments);
  std::vector<Job> jobs;
  for (int k = 0; k < std::ssize(all); ++k) {
    const bool isWanted = only.empty() || std::ranges::count(only, all[k].name) > 0;
    if (isWanted && k % shard.count == shard.index - 1) jobs.push_back(all[k]);
  }
  return jobs;
}

ExitStatus publish(const Summary& summary, const Arguments& arguments) {
  const fs::path output = outputOf(arguments);
  refuseToReplaceOthersReports(output);
  fs::create_directories(output);
  const std::string json = toText(toJson(summary));
  writeFile(output / kJsonReport, json);
  writeFile(output / kJunitReport, junitOf(summary));
  writeFile(output / kMarkdownReport, markdownOf(summary));
  writeFile(output / kHtmlReport, htmlOf(summary));

  Table problems("<<<");
  for (const Outcome& outcome : summary.outcomes) {
    if (outcome.failsTheRun())
      problems.add({nameOf(outcome.status), outcome.name, outcome.headline()});
  }
  for (const auto& [name, change] : summary.regressions) problems.add({"regression", name, change});
  const fs::path page = fs::path(*arguments.value("output")) / kHtmlReport;
  fmt::print("{}", arguments.has("json") ? json
                                         : fmt::format("{}{}; see {}\n", problems.text(),
                                                       summary.tally(), printable(page.string())));
  return summary.passed() ? ExitStatus::Done : ExitStatus::Failed;
}

void printNames(std::span<const Job> jobs, const Arguments& arguments) {
  Report report("zoo_list", arguments.operands().front());
  report.json["names"] = Json::array();
  for (const Job& job : jobs) {
    report.json["names"].push_back(job.name);
    report.text += printable(job.name) + "\n";
  }
  report.print(arguments);
}

std::vector<std::string> namesOf(const auto& models) {
  std::vector<std::string> names;
  for (const auto& model : models) names.push_back(model.name);
  return names;
}

/// Each model passes over a manifest's --dim that it lacks, and so would all over a misspelt one.
void noteUnusedDims(std::span<const Job> jobs, const Summary& summary) {
  const auto sharer = std::ranges::find(jobs, true, &Job::sharesDims);
  if (sharer == jobs.end()) return;
  for (const std::string& dim : sharer->flags.at("dim")) {
    const auto hasIt = [&](const Outcome& o) {
      return std::ranges::count(o.flags, "--dim=" + dim) > 0;
    };
    if (std::ranges::none_of(summary.outcomes, hasIt))
      fmt::print(stderr, "note: no model has the dimension of --dim {}\n", printable(dim));
  }
}

void judge(const Baseline& baseline, Summary& summary) {
  baseline.judge(summary);
  for (const std::string& name : baseline.unguarded(summary))
    fmt::print(stderr, "note: {} is unguarded until 'onnx2so accept' takes it into the baseline\n",
               printable(name));
}

ExitStatus runZoo(const Arguments& arguments) {
  const std::vector<Job> all = allJobs(arguments), jobs = chosenJobs(all, arguments);
  if (arguments.has("list")) {
    printNames(jobs, arguments);
    return ExitStatus::Done;
  }
  const Settings settings{
      .output = outputOf(arguments),
      .cache = cacheOf(arguments),
      .timeLimit = std::chrono::seconds(arguments.integer("timeout", 1, 1'000'000).value_or(600)),
      .memoryLimit = bytesOf(arguments, "memory", availableMemory()),
      .parallelJobs =
          static_cast<int>(arguments.integer("jobs", 1, 4096).value_or(availableCores()))};
  const std::optional<Baseline> baseline = baselineOf(arguments);
  refuseToReplaceOthersReports(settings.output);
  for (const Job& job : jobs) refuseToReplaceOthersIn(settings.folderOf(job));
  fs::create_directories(settings.output);

  // A line for each model suits a log too, where silence looks like a hang.
  int done = 0;
  const auto showProgress = [&](const Outcome& outcome) {
    fmt::print(stderr, "[{}/{}] {} {}{}\n", ++done, jobs.size(), nameOf(outcome.status),
               printable(outcome.name), outcome.reused ? " (reused)" : "");
  };
  Summary summary{convertAll(jobs, settings, showProgress), shardOf(arguments)};
  summary.isPartial = arguments.has("only");
  if (jobs.size() == all.size()) noteUnusedDims(jobs, summary);
  if (!baseline) return publish(summary, arguments);

  // Noise only ever adds time, so a model is slower only if it is so each time, and alone.
  for (int round = 0; round < kMostRetimings; ++round) {
    for (size_t k = 0; k < jobs.size(); ++k)
      if (baseline->isSlower(summary.outcomes[k]))
        timeAgain(jobs[k], settings, summary.outcomes[k]);
  }
  judge(*baseline, summary);
  if (summary.shard.index == 1 && !summary.isPartial) baseline->findMissing(namesOf(all), summary);
  return publish(summary, arguments);
}

Summary summaryAt(const fs::path& place) {
  return readSummary(fs::is_directory(place) ? place / kJsonReport : place);
}

ExitStatus runMerge(const Arguments& arguments) {
  std::vector<Summary> parts;
  std::ranges::transform(arguments.operands(), std::back_inserter(parts), summaryAt);
  Summary whole = merged(parts);
  if (const std::optional<Baseline> baseline = baselineOf(arguments)) {
    judge(*baseline, whole);
    baseline->findMissing(namesOf(whole.outcomes), whole);
  }
  return publish(whole, arguments);
}

ExitStatus runAccept(const Arguments& arguments) {
  const std::optional<std::string> file = arguments.value("baseline");
  if (!file) throw UsageError("say which baseline is to change: --baseline FILE");
  const Summary accepted = accepting(fs::exists(*file) ? readSummary(*file) : Summary(),
                                     summaryAt(arguments.operands().front()),
                                     std::span(arguments.operands()).subspan(1));
  writeFile(*file, toText(toJson(accepted)));
  fmt::print("{} now has {}\n", printable(*file), accepted.tally());
  return ExitStatus::Done;
}

}  // namespace

Command zooCommand() {
  return {
      .name = "zoo",
      .operands = "FOLDER|MANIFEST.json -o FOLDER",
      .mostOperands = 1,
      .summary = "Compile and verify many models, and write reports",
      .examples =
          "  onnx2so zoo models -o out --cpu portable\n"
          "  onnx2so zoo models -o out --size seq=128 --against onnxruntime\n"
          "  onnx2so zoo zoo.json -o out --shard 2/4 --baseline main/report.json\n",
      .options = {{"Reports", kReportOptions},
                  {"Choosing models", kChoiceOptions},
                  {"Resources", kResourceOptions},
                  kCodeGroup,
                  kBoundGroup,
                  kComparingGroup,
                  kToleranceGroup},
      .run = runZoo,
  };
}

Command mergeCommand() {
  return {
      .name = "merge",
      .operands = "REPORT... -o FOLDER",
      .mostOperands = SIZE_MAX,
      .summary = "Join the reports of a zoo's shards",
      .examples = "  onnx2so merge shard-*/report.json -o out --baseline main/report.json\n",
      .options = {{"Reports", kReportOptions}},
      .run = runMerge,
  };
}

Command acceptCommand() {
  return {
      .name = "accept",
      .operands = "REPORT [NAME...] --baseline FILE",
      .mostOperands = SIZE_MAX,
      .summary = "Take an intended change of some models, or of all, into a zoo's baseline",
      .examples = "  onnx2so accept out/report.json text/bert --baseline baseline.json\n",
      .options = {{"Reports", kAcceptOptions}},
      .run = runAccept,
  };
}

}  // namespace onnx2so::driver::cli
