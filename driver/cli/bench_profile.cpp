#include "driver/cli/bench_profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace onnx2so::driver::cli {
namespace {

/// All that one kernel does in a run.
struct KernelTotal {
  const Step* step;
  int64_t executions;
  double seconds;

  /// In billions a second, if that is known.
  std::optional<double> rateOf(int64_t work) const {
    if (work < 0 || seconds <= 0) return std::nullopt;
    return static_cast<double>(work) * static_cast<double>(executions) / seconds / 1e9;
  }
};

/// The least time that a machine needs for some work, and the limit that makes it so.
struct Floor {
  double seconds;
  const char* limit;
};

/// The limits are the CPU's, so they give a kernel on a GPU no floor.
std::optional<Floor> floorOf(const KernelTotal& kernel, const MachineLimits& limits) {
  if (kernel.step->onGpu) return std::nullopt;
  const auto secondsFor = [&](int64_t work, double rate) {
    return std::max(static_cast<double>(work), 0.0) * static_cast<double>(kernel.executions) / rate;
  };
  return std::ranges::max(
      Floor{secondsFor(kernel.step->bytes, limits.bytesPerSecond), "memory"},
      Floor{secondsFor(kernel.step->flops, limits.flopsPerSecond), "arithmetic"}, {},
      &Floor::seconds);
}

Json entryOf(const KernelTotal& kernel, const std::optional<Floor>& floor) {
  const auto rate = [&](int64_t work) {
    const std::optional<double> known = kernel.rateOf(work);
    return known ? Json(*known) : Json();
  };
  Json entry = toJson(*kernel.step);
  entry["executions"] = kernel.executions;
  entry["time_ms"] = kernel.seconds * 1e3;
  entry["gflop_per_s"] = rate(kernel.step->flops);
  entry["gb_per_s"] = rate(kernel.step->bytes);
  entry["least_ms"] = floor ? Json(floor->seconds * 1e3) : Json();
  entry["limited_by"] = floor ? Json(floor->limit) : Json();
  return entry;
}

std::string tableOf(std::vector<KernelTotal> kernels, double otherSteps, double all,
                    const MachineLimits& limits) {
  const auto share = [&](double seconds) { return fmt::format("{:.1f}%", 100 * seconds / all); };
  const auto rate = [](std::optional<double> known) {
    return known ? fmt::format("{:.1f}", *known) : "";
  };
  std::ranges::stable_sort(kernels, std::greater(), &KernelTotal::seconds);
  Table table(">>>>>><<<");
  table.add(
      {"time", "share", "calls", "GFLOP/s", "GB/s", "of its", "limit", "kernel", "ONNX nodes"});
  for (const KernelTotal& kernel : kernels) {
    const auto& [step, executions, seconds] = kernel;
    const std::optional<Floor> floor = seconds > 0 ? floorOf(kernel, limits) : std::nullopt;
    table.add({durationText(seconds), share(seconds), std::to_string(executions),
               rate(kernel.rateOf(step->flops)), rate(kernel.rateOf(step->bytes)),
               floor ? fmt::format("{:.0f}%", 100 * floor->seconds / seconds) : "",
               floor ? floor->limit : "", step->name, nodesText(*step)});
  }
  if (otherSteps > 0) {
    table.add(
        {durationText(otherSteps), share(otherSteps), "", "", "", "", "", "(copies, checks)", ""});
  }
  return table.text();
}

}  // namespace

void addProfile(Report& report, const std::vector<Step>& steps, const Profile& profile,
                const MachineLimits& limits) {
  std::vector<KernelTotal> kernels;
  double all = 0, otherSteps = 0, needed = 0;
  report.json["kernels"] = Json::array();
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto [seconds, executions] = profile.totals[i];
    all += seconds;
    if (!steps[i].isKernel) {
      otherSteps += seconds;
      continue;
    }
    kernels.push_back({&steps[i], executions, seconds});
    const std::optional<Floor> floor = floorOf(kernels.back(), limits);
    // One that beats its floor from a cache does not make up for another's slowness.
    if (floor) needed += std::min(floor->seconds, seconds);
    report.json["kernels"].push_back(entryOf(kernels.back(), floor));
  }
  const double gigaflops = limits.flopsPerSecond / 1e9, gigabytes = limits.bytesPerSecond / 1e9;
  // This flatters a model that fits in the caches, whose kernels can beat the speed of memory and
  // still have room to gain.
  const double shareOfLimit = all > 0 ? needed / all : 0;
  report.json["other_steps_ms"] = otherSteps * 1e3;
  report.json["limits"] = {{"gflop_per_s", gigaflops}, {"gb_per_s", gigabytes}};
  const bool usesGpu = std::ranges::any_of(steps, &Step::onGpu);
  report.json["share_of_limit"] = usesGpu ? Json() : Json(shareOfLimit);
  report.text += "\nKernels, by their median time in a run\n";
  report.text += tableOf(kernels, otherSteps, all, limits);
  report.text += "\n" + plansText(steps);
  if (usesGpu) return;
  report.text += fmt::format(
      "Limits of this machine on these threads\n"
      "  {:.1f} GFLOP/s in float32, and {:.1f} GB/s from memory\n"
      "  At those the steps would take {} instead of {}: the model runs at {:.0f}% of its limit\n",
      gigaflops, gigabytes, durationText(needed), durationText(all), 100 * shareOfLimit);
}

Json chromeTrace(const std::vector<Step>& steps, const Profile& profile) {
  Json events = Json::array();
  for (const Profile::Event& event : profile.events) {
    const Step& step = steps[event.step];
    events.push_back({{"name", step.nodes.empty() ? step.name : nodesText(step)},
                      {"cat", step.isKernel ? "kernel" : "other"},
                      {"ph", "X"},
                      {"ts", event.start * 1e6},
                      {"dur", event.seconds * 1e6},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", toJson(step)}});
  }
  return {{"traceEvents", events}};
}

}  // namespace onnx2so::driver::cli
