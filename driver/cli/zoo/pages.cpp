// A summary for CI systems and for people.

#include <fmt/format.h>

#include <algorithm>

#include "driver/cli/comparison_options.h"
#include "driver/cli/zoo/summary.h"
#include "driver/error.h"

namespace onnx2so::driver::cli::zoo {
namespace {

constexpr std::string_view kPage = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>onnx2so zoo: {tally}</title>
<style>
  :root {{ color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }}
  body {{ margin: 2rem auto; max-width: 75rem; padding: 0 1rem; }}
  table {{ border-collapse: collapse; width: 100%; }}
  th, td {{ border-bottom: 1px solid #8884; padding: .3rem .6rem; text-align: left; vertical-align: top; }}
  th button {{ all: unset; cursor: pointer; }}
  th button:focus-visible {{ outline: auto; }}
  th[aria-sort=ascending]::after {{ content: " \25B2"; }}
  th[aria-sort=descending]::after {{ content: " \25BC"; }}
  .figure {{ font-variant-numeric: tabular-nums; text-align: right; white-space: nowrap; }}
  .message {{ overflow-wrap: anywhere; white-space: pre-wrap; }}
  .passed {{ color: #2a9d4a; }} .allowed {{ color: #b9820a; }} .failed {{ color: #e0443e; font-weight: 600; }}
</style>
<h1>{tally}</h1>
{sections}<script>
  for (const heading of document.querySelectorAll("th")) heading.onclick = () => {{
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const order = (a, b) => a.dataset.value || b.dataset.value
        ? !a.dataset.value - !b.dataset.value || sign * (a.dataset.value - b.dataset.value)
        : sign * a.textContent.localeCompare(b.textContent);
    body.append(...[...body.rows].sort((a, b) => order(a.cells[heading.cellIndex], b.cells[heading.cellIndex])));
  }};
</script>
</html>
)";

/// `text` as valid UTF-8 in which nothing is markup, be it XML's, HTML's or Markdown's.
std::string escaped(const std::string& text) {
  std::string result;
  for (const std::string& line : split(Json::parse(toText(text)).get<std::string>(), "\n")) {
    if (!result.empty()) result += "&#10;";
    for (const char c : printable(line)) {
      const bool isMarkup = std::string_view("&<>\"|*`[]\\~$").find(c) != std::string_view::npos;
      result += isMarkup ? fmt::format("&#{};", int{c}) : std::string(1, c);
    }
  }
  return result;
}

struct Cell {
  std::string text;
  /// A class of the page's style.
  std::string style{};
  std::optional<double> value{};
};

struct Section {
  std::string title;
  std::vector<Cell> headings;
  std::vector<std::vector<Cell>> rows{};
};

Cell figure(std::optional<double> value, std::string (*show)(double)) {
  return {value ? show(*value) : "", "figure", value};
}

Cell latency(std::optional<double> milliseconds) {
  return figure(milliseconds, [](double ms) { return durationText(ms / 1e3); });
}

Cell ratio(std::optional<double> value) {
  return figure(value, [](double times) { return fmt::format("{:+.0f}%", 100 * (times - 1)); });
}

Cell error(std::optional<double> value) {
  return figure(value, [](double amount) { return fmt::format("{:.2g}", amount); });
}

/// The dynamic dimensions or, if there are none, the shapes of the inputs.
std::string sizesOf(const Outcome& outcome) {
  if (!outcome.dims.empty()) return textOf(outcome.dims);
  std::vector<std::string> shapes;
  for (const auto& [name, shape] : outcome.inputShapes)
    shapes.push_back(fmt::format("{}={}", name, fmt::join(shape, "x")));
  return fmt::to_string(fmt::join(shapes, ", "));
}

/// Leaves out the columns with these headings if no row has anything in them.
void dropIfEmpty(Section& section, std::initializer_list<std::string_view> headings) {
  for (const std::string_view heading : headings) {
    const auto column =
        std::ranges::find(section.headings, heading, &Cell::text) - section.headings.begin();
    if (std::ranges::any_of(section.rows,
                            [&](const auto& row) { return row[column].value.has_value(); }))
      continue;
    section.headings.erase(section.headings.begin() + column);
    for (std::vector<Cell>& row : section.rows) row.erase(row.begin() + column);
  }
}

std::vector<Cell> rowOf(const Outcome& outcome) {
  const std::string allowance = outcome.knownFailure.empty() ? ""
                                : outcome.passed()           ? "listed as a known failure: "
                                                             : "\nallowed: ";
  return {{outcome.name},
          {nameOf(outcome.status), outcome.passed()        ? "passed"
                                   : outcome.failsTheRun() ? "failed"
                                                           : "allowed"},
          figure(outcome.libraryBytes,
                 [](double bytes) { return sizeText(static_cast<uint64_t>(bytes)); }),
          figure(outcome.compileSeconds, durationText),
          latency(outcome.latencyMs),
          ratio(outcome.sizeRatio),
          ratio(outcome.latencyRatio),
          error(outcome.outputChange),
          latency(outcome.onnxruntimeLatencyMs),
          {sizesOf(outcome)},
          {outcome.reference},
          error(outcome.largestError),
          error(outcome.errorInNorm),
          figure(outcome.cosine, [](double cosine) { return fmt::format("{:.7f}", cosine); }),
          figure(outcome.top1, [](double share) { return fmt::format("{:.4g}%", 100 * share); }),
          {outcome.cpu},
          {outcome.modelDigest.substr(0, 12)},
          {outcome.message + allowance + outcome.knownFailure, "message"}};
}

/// Those that have rows, the most urgent first.
std::vector<Section> sectionsOf(const Summary& summary) {
  Section regressions{"Regressions", {{"Model"}, {"Change"}}};
  for (const auto& [name, change] : summary.regressions)
    regressions.rows.push_back({{name}, {change}});
  Section missing{"Missing operators",
                  {{"Operator, type or opset"}, {"Models blocked", "figure"}, {"Which"}}};
  for (const auto& [name, models] : summary.missingOperators()) {
    missing.rows.push_back({{name},
                            {std::to_string(models.size()), "figure", models.size()},
                            {fmt::to_string(fmt::join(models, ", "))}});
  }
  Section models{"Models",
                 {{"Model"},
                  {"Status"},
                  {"Size", "figure"},
                  {"Compile time", "figure"},
                  {"Latency", "figure"},
                  {"Size change", "figure"},
                  {"Latency change", "figure"},
                  {"Output change", "figure"},
                  {"onnxruntime", "figure"},
                  {"At sizes"},
                  {"Compared with"},
                  {"Largest error", "figure"},
                  {"Error in norm", "figure"},
                  {"Cosine", "figure"},
                  {"Top-1", "figure"},
                  {"CPU"},
                  {"Digest"},
                  {"Message"}}};
  std::vector<Outcome> outcomes = summary.outcomes;
  std::ranges::stable_sort(
      outcomes, {}, [](const Outcome& o) { return std::pair(!o.failsTheRun(), o.passed()); });
  std::ranges::transform(outcomes, std::back_inserter(models.rows), rowOf);
  dropIfEmpty(models, {"Size change", "Latency change", "Output change", "onnxruntime", "Top-1"});

  Section slow{"Slow kernels", {{"Model"}, {"Note"}}};
  for (const Outcome& outcome : summary.outcomes)
    for (const std::string& note : outcome.slowKernels)
      slow.rows.push_back({{outcome.name}, {note}});

  std::vector sections{regressions, missing, models, slow};
  std::erase_if(sections, [](const Section& section) { return section.rows.empty(); });
  return sections;
}

}  // namespace

std::string junitOf(const Summary& summary) {
  std::string cases;
  int failures = 0, skipped = 0;
  std::vector<Outcome> outcomes = summary.outcomes;
  for (const auto& [name, change] : summary.regressions)
    if (std::ranges::count(outcomes, name, &Outcome::name) == 0) outcomes.push_back({name});
  for (const Outcome& outcome : outcomes) {
    const auto regression =
        std::ranges::find(summary.regressions, outcome.name, [](const auto& r) { return r.first; });
    std::string verdict;
    if (outcome.failsTheRun() || regression != summary.regressions.end()) {
      ++failures;
      const std::string headline = outcome.failsTheRun() ? outcome.headline() : regression->second;
      verdict = fmt::format(R"(<failure type="{}" message="{}">{}</failure>)",
                            outcome.passed() ? "regression" : nameOf(outcome.status),
                            escaped(headline), escaped(outcome.message));
    } else if (!outcome.passed()) {
      ++skipped;
      verdict = fmt::format(R"(<skipped message="{}"/>)", escaped(outcome.knownFailure));
    }
    cases +=
        fmt::format("  <testcase classname=\"zoo\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                    escaped(outcome.name), outcome.compileSeconds.value_or(0), verdict);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"onnx2so zoo\" tests=\"{}\" "
      "failures=\"{}\" errors=\"0\" skipped=\"{}\">\n{}</testsuite>\n",
      outcomes.size(), failures, skipped, cases);
}

std::string markdownOf(const Summary& summary) {
  std::string text = fmt::format("# {}\n", summary.tally());
  const auto addRow = [&](const std::vector<Cell>& cells) {
    for (const Cell& cell : cells) text += fmt::format("| {} ", escaped(cell.text));
    text += "|\n";
  };
  for (const Section& section : sectionsOf(summary)) {
    text += fmt::format("\n## {}\n\n", section.title);
    addRow(section.headings);
    for (const Cell& heading : section.headings)
      text += heading.style == "figure" ? "|--:" : "|---";
    text += "|\n";
    std::ranges::for_each(section.rows, addRow);
  }
  return text;
}

std::string htmlOf(const Summary& summary) {
  std::string body;
  for (const Section& section : sectionsOf(summary)) {
    body += fmt::format("<h2>{}</h2>\n<table>\n<thead><tr>", section.title);
    for (const Cell& heading : section.headings)
      body += fmt::format(R"(<th class="{}"><button>{}</button>)", heading.style, heading.text);
    body += "\n<tbody>\n";
    for (const std::vector<Cell>& row : section.rows) {
      body += "<tr>";
      for (const auto& [text, style, value] : row) {
        body += fmt::format(R"(<td class="{}"{}>{}</td>)", style,
                            value ? fmt::format(R"( data-value="{}")", *value) : "", escaped(text));
      }
      body += '\n';
    }
    body += "</table>\n";
  }
  return fmt::format(kPage, fmt::arg("tally", summary.tally()), fmt::arg("sections", body));
}

}  // namespace onnx2so::driver::cli::zoo
