#include "ir/model/size_names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/error.h"
#include "ir/model/interface.h"
#include "ir/model/namesakes.h"
#include "ir/symbols.h"
#include "ir/text/expression_printer.h"

namespace onnx2so::ir {
namespace {

/// Takes 1 from `budget` for each symbol and 2 for each division, minimum or the like.
bool fitsIn(int& budget, Index size) {
  for (const Term& term : size.terms()) {
    for (const Atom* atom : term.factors) {
      budget -= atom->isVariable() ? 1 : 2;
      if (budget < 0) return false;
      if (!atom->isVariable() && !(fitsIn(budget, atom->a) && fitsIn(budget, atom->b)))
        return false;
    }
  }
  return true;
}

/// It goes by the structure, so that long names do not count against a formula.
bool isReadable(Index size) {
  int budget = 9;
  return fitsIn(budget, size);
}

bool addsNamesakes(Index size) {
  const auto adds = [](const Atom* atom) {
    return !atom->isVariable() && (addsNamesakes(atom->a) || addsNamesakes(atom->b));
  };
  return asDeclared(size).terms().size() != size.terms().size() ||
         std::ranges::any_of(size.terms(), [&](const Term& term) {
           return std::ranges::any_of(term.factors, adds);
         });
}

/// In the names that the model declares, unless it adds up sizes of one name.
Index shown(Index size) {
  const Index declared = asDeclared(size);
  if (declared.isConstant() || declared.terms().size() != size.terms().size()) return size;
  // Written out, a deep model's formula can be too long to walk.
  int budget = 256;
  return fitsIn(budget, size) && addsNamesakes(size) ? size : declared;
}

/// The symbols of the inputs, each with the values that have not been ruled out.
class AcceptedSizes {
 public:
  explicit AcceptedSizes(const Region& main) {
    for (const auto& parameter : main.parameters) {
      forEachSymbol(parameter->type, [&](Index symbol) {
        if (ranges_.emplace(symbol, symbol.bounds()).second) symbols_.push_back(symbol);
      });
    }
  }

  /// Whether the inputs' sizes give `size`. `byNames` takes dimensions of one name to be equal.
  bool decide(Index size, bool byNames = false) const {
    return !size.readsData() && std::ranges::all_of(size.variables(), [&](const Atom* symbol) {
      return ranges_.contains(Index::of(*symbol)) ||
             (byNames && declaredNameOf(symbol->name) != symbol->name);
    });
  }

  bool has(const std::string& name) const {
    return std::ranges::any_of(symbols_, [&](Index symbol) { return symbol.atom()->name == name; });
  }

  /// For the accepted sizes that are no less than `least`, if there are such.
  Index simplify(Index size, int64_t least = 0) const {
    Substitution narrow;
    for (const Atom* symbol : size.variables()) {
      const auto range = ranges_.find(Index::of(*symbol));
      if (range == ranges_.end()) continue;
      const auto [low, high] = range->second;
      narrow.set(range->first, Index::symbol(symbol->name, {std::clamp(least, low, high), high}));
    }
    return narrow(size);
  }

  /// If `condition` has one symbol, cuts off the ends of its range where that is always negative.
  void require(Index condition) {
    if (condition.variables().size() != 1 || simplify(condition).bounds().low >= 0) return;
    const Index symbol = Index::of(*condition.variables().front());
    const auto failsFor = [&](Interval range) {
      const Index value =
          range.low == range.high ? range.low : Index::symbol(symbol.atom()->name, range);
      try {
        return Substitution().set(symbol, value)(condition).bounds().high < 0;
      } catch (const CompileError&) {
        return false;  // It overflows, which says nothing of its sign.
      }
    };
    Interval& range = ranges_.at(symbol);
    const auto cut = [&](const auto& fails) {
      const auto counts = std::views::iota(int64_t{0}, range.high - range.low);
      if (!fails(0)) return int64_t{0};
      return static_cast<int64_t>(std::ranges::partition_point(counts, fails) - counts.begin());
    };
    range.low += cut([&](int64_t k) { return failsFor({range.low, range.low + k}); });
    range.high -= cut([&](int64_t k) { return failsFor({range.high - k, range.high}); });
  }

  /// By name, the ranges that `require` has cut, of the symbols that have no namesake.
  std::map<std::string, Interval> narrowed() const {
    std::map<std::string, Interval> ranges;
    for (const Index symbol : symbols_) {
      if (ranges_.at(symbol) != symbol.bounds() &&
          std::ranges::count(symbols_, asDeclared(symbol), asDeclared) == 1)
        ranges.emplace(declaredNameOf(symbol.atom()->name), ranges_.at(symbol));
    }
    return ranges;
  }

  /// What `require` has found, as conditions that must not be negative.
  std::vector<Index> limits() const {
    std::vector<Index> limits;
    for (const Index symbol : symbols_) {
      const auto [low, high] = ranges_.at(symbol);
      if (low > symbol.bounds().low) limits.push_back(symbol - low);
      if (high < symbol.bounds().high) limits.push_back(high - symbol);
    }
    return limits;
  }

 private:
  std::vector<Index> symbols_;
  std::unordered_map<Index, Interval> ranges_;
};

/// Narrows `accepted` by the checks that every run makes on the sizes of its inputs.
std::vector<std::string> constraintsOf(const Region& main, AcceptedSizes& accepted) {
  std::vector<Index> conditions;
  for (const auto& op : main.operations) {
    const auto* check = op->as<Check>();
    if (check == nullptr || !accepted.decide(check->condition)) continue;
    accepted.require(conditions.emplace_back(check->condition));
  }
  std::vector<std::string> texts;
  const auto add = [&](Index condition) {
    if (proveNonNegative(asDeclared(condition)) == Proof::Yes) return;
    std::string text = text::ExpressionPrinter().condition(shown(condition));
    if (std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
  };
  std::ranges::for_each(accepted.limits(), add);
  for (const Index condition : conditions) add(accepted.simplify(condition));
  return texts;
}

std::string whereFound(Index size, const Region& main) {
  std::string place;
  for (const auto& op : main.operations) {
    const auto isUsed = [&](Index symbol) { return size.dependsOn(symbol); };
    if (op->origin && std::ranges::any_of(symbolsBoundAfter(*op), isUsed))
      place = fmt::format(", at node '{}' ({})", op->origin->name, op->origin->kind);
  }
  return "depends on the data" + place;
}

std::string symbolsIn(Index size) {
  const auto symbols = asDeclared(size).variables();
  return fmt::to_string(fmt::join(symbols | std::views::transform(&Atom::name), ", "));
}

/// A long formula is often so only for the sake of inputs that are too short to be of use.
std::string howComputed(Index size, const AcceptedSizes& accepted) {
  constexpr int64_t kLarge = 1 << 16;
  const auto from = [&](int64_t least) { return shown(accepted.simplify(size, least)); };
  const Index formula = from(kLarge);
  if (!isReadable(formula)) return "follows from " + symbolsIn(size);
  const std::string text = text::ExpressionPrinter().print(formula);
  const auto differs = [&](int64_t least) {
    return text::ExpressionPrinter().print(from(least)) != text;
  };
  const auto sizes = std::views::iota(int64_t{0}, kLarge);
  return fmt::format("is {} for {} >= {}", text, symbolsIn(size),
                     std::ranges::partition_point(sizes, differs) - sizes.begin());
}

}  // namespace

std::map<std::string, Interval> rangesThatFillFilters(const Module& module) {
  const Region& main = module.main->body;
  AcceptedSizes accepted(main);
  std::unordered_set<Index> sizes;
  for (const auto& op : main.operations) {
    if (!op->type.isTensor()) continue;
    const Shape& shape = op->tensorType().shape;
    sizes.insert(shape.begin(), shape.end());
    for (size_t axis = 2; op->is<Conv>() && axis < shape.size(); ++axis) {
      const bool isStrided = op->as<Conv>()->window[axis - 2].stride > 1;
      if (isStrided && accepted.decide(shape[axis])) accepted.require(shape[axis] - 1);
    }
  }
  const auto gains = [&](Index size) {
    return !isReadable(size) && isReadable(accepted.simplify(size));
  };
  std::map<std::string, Interval> ranges = accepted.narrowed();
  if (!ranges.empty() && std::ranges::none_of(sizes, gains)) ranges.clear();
  return ranges;
}

std::string describeSize(Index size) {
  size = shown(size);
  const auto isAxis = [](const Atom* variable) { return variable->kind == Atom::Kind::Axis; };
  const auto isFound = [](const Atom* variable) { return variable->name.starts_with('#'); };
  const bool isSubscript = size.readsData() || std::ranges::any_of(size.variables(), isAxis);
  if (!isSubscript && std::ranges::any_of(size.variables(), isFound)) return "<data-dependent>";
  if (isSubscript || isReadable(size)) return text::ExpressionPrinter().print(size);
  return fmt::format("<computed from {}>", symbolsIn(size));
}

SizeNames::SizeNames(const Module& module) {
  const Region& main = module.main->body;
  AcceptedSizes accepted(main);
  constraints_ = constraintsOf(main, accepted);

  const auto invent = [&](std::string name, Index size, Index simplified) {
    while (accepted.has(name)) name += '_';
    const bool isFormula = accepted.decide(size);
    invented_.push_back({name, isFormula ? howComputed(size, accepted) : whereFound(size, main),
                         isFormula ? text::ExpressionPrinter().print(shown(simplified)) : ""});
    return name;
  };
  for (const ModelPort& port : outputPortsOf(module)) {
    if (port.hasTable()) continue;
    const Shape& shape = main.results[port.data()]->tensorType().shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Index size = shape[axis], simplified = accepted.simplify(size);
      if (!texts_.contains(simplified)) {
        const bool isShown =
            accepted.decide(size, /*byNames=*/true) && isReadable(shown(simplified));
        const std::string name = fmt::format("{}_dim{}", module.outputNames.at(port.first), axis);
        texts_.emplace(simplified, isShown ? of(simplified) : invent(name, size, simplified));
      }
      texts_.emplace(size, texts_.at(simplified));
    }
  }
}

std::string SizeNames::of(Index size) const {
  if (const auto known = texts_.find(size); known != texts_.end()) return known->second;
  return isSymbol(shown(size)) ? shown(size).atom()->name : describeSize(size);
}

}  // namespace onnx2so::ir
