// Prints docs/operators.md from the importer's table.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>

#include "frontend/operators/table.h"
#include "frontend/schema.h"
#include "frontend/unsupported.h"

namespace onnx2so::frontend {
namespace {

constexpr const char* kIntroduction =
    R"(<!-- `./dev pages` writes this page from the importer's table. -->

# Operators

onnx2so imports the operators below, and calls of a model's own functions. The number after a name
is the first opset of its domain in which the operator is imported; later ones follow, up to {} in
ONNX's own domain. [Limits and choices](operator-limits.md) has the details.

`onnx2so inspect model.onnx` lists every operator of a model that is not supported.
)";

struct Name {
  explicit Name(std::string_view full) {
    const size_t dot = full.rfind('.');
    domain = dot == std::string_view::npos ? "ai.onnx" : full.substr(0, dot);
    local = dot == std::string_view::npos ? full : full.substr(dot + 1);
  }

  std::string domain;
  std::string local;
};

/// What the page says of a domain.
struct Section {
  /// The first opset of each operator, by the position of its family.
  std::map<size_t, std::map<std::string, int>> families;
  std::vector<std::string> missing;
};

std::map<std::string, Section> sectionsByDomain() {
  const std::map<std::string, int> standard = standardOperators();
  std::map<std::string, Section> sections;
  for (size_t family = 0; family < allFamilies().size(); ++family) {
    for (const Operator& row : allFamilies()[family].rows()) {
      const Name name(row.name);
      const int defined = row.prototype.inputs.empty() ? standard.at(std::string(row.name)) : 1;
      const int opset = std::max(row.since.opset, defined);
      int& first = sections[name.domain].families[family].emplace(name.local, opset).first->second;
      first = std::min(first, opset);
    }
  }
  for (const auto& [full, opset] : standard) {
    if (findOperator(full, newestOpset()) != nullptr) continue;
    const Name name(full);
    sections[name.domain].missing.push_back(fmt::format("`{}`", name.local));
  }
  return sections;
}

void printSection(const std::string& domain, const Section& section) {
  fmt::print("\n## {}\n\n| Family | Operators |\n|---|---|\n", domain);
  for (const auto& [family, operators] : section.families) {
    std::vector<std::string> entries;
    for (const auto& [name, opset] : operators) {
      entries.push_back(fmt::format("`{}` {}", name, opset));
    }
    fmt::print("| {} | {} |\n", allFamilies()[family].title, fmt::join(entries, ", "));
  }
  if (section.missing.empty()) return;
  fmt::print("| **Not supported** | {} |\n", fmt::join(section.missing, ", "));
}

/// How many of the operators in onnxruntime_kernels.txt are imported in every opset that
/// onnxruntime runs them in, and why not the others.
void printCoverage() {
  std::ifstream file(ONNXRUNTIME_KERNELS);
  std::string release;
  ONNX2SO_CHECK(std::getline(file, release).good());
  int total = 0, imported = 0;
  std::map<std::string_view, std::vector<std::string>> leftByReason;
  int firstOpset = 0;
  for (std::string name; file >> name >> firstOpset; ++total) {
    if (findOperator(name, firstOpset) != nullptr) {
      ++imported;
    } else {
      leftByReason[whyUnsupported(name).value_or("not written yet")].push_back(
          fmt::format("`{}`", name));
    }
  }
  fmt::print(
      "\nThe CPU provider of {} has kernels for {} operators, and onnx2so imports {} of them.\n"
      "These are the others:\n\n| Operators | Why not |\n|---|---|\n",
      release, total, imported);
  for (const auto& [reason, names] : leftByReason) {
    fmt::print("| {} | {}{} |\n", fmt::join(names, ", "),
               static_cast<char>(std::toupper(reason[0])), reason.substr(1));
  }
}

void printPage() {
  fmt::print(kIntroduction, newestOpset());
  printCoverage();
  for (const auto& [domain, section] : sectionsByDomain()) printSection(domain, section);
}

}  // namespace
}  // namespace onnx2so::frontend

// NOLINTNEXTLINE(bugprone-exception-escape): one that escapes fails the build, as it should.
int main() { onnx2so::frontend::printPage(); }
