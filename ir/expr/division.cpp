// Floor division and remainder of indices.
//
// Reshapes and tiling split an index and join it again, so most divisions can be made to vanish:
//
//     (64 * i + j) / 64  ==>  i          (8 * k + lane) % 32  ==>  8 * (k % 4) + lane
//
// Both operations first take out the whole multiples of the divisor. They then look for a factor of
// the divisor under which the rest falls into a high part and a low part that cannot carry.

#include <algorithm>
#include <numeric>

#include "ir/expr/interning.h"

namespace onnx2so::ir {
namespace {

/// The dividend is `quotient * divisor + rest`.
struct Parts {
  Index quotient;
  Index rest;
};

std::optional<Term> divideTerm(Term term, const Term& divisor) {
  if (divisor.coefficient == -1 && term.coefficient == INT64_MIN) return std::nullopt;
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Atom* factor : divisor.factors) {
    const auto found = std::ranges::find(term.factors, factor);
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

bool holdsAllTerms(Index whole, Index part) {
  return std::ranges::all_of(part.terms(), [&](const Term& term) {
    return std::ranges::find(whole.terms(), term) != whole.terms().end();
  });
}

/// Takes out the multiples of `divisor` that stand in `dividend` as they are.
Parts takeMultiples(Index dividend, Index divisor) {
  Parts parts{0, dividend};
  for (const Term& term : dividend.terms()) {
    const std::optional<Term> factor = divideTerm(term, divisor.terms().front());
    if (!factor) continue;
    const Index multiple = Index::of(*factor) * divisor;
    if (holdsAllTerms(parts.rest, multiple)) {
      parts = {parts.quotient + Index::of(*factor), parts.rest - multiple};
    }
  }
  if (divisor.isConstant() && divisor.value() > 0 && !parts.rest.terms().empty() &&
      parts.rest.terms().back().factors.empty()) {
    const Index whole = floorDivide(parts.rest.terms().back().coefficient, divisor.value());
    parts = {parts.quotient + whole, parts.rest - whole * divisor};
  }
  return parts;
}

bool liesBelow(Index value, Index limit) {
  return provablyLessEqual(0, value) && provablyLessEqual(value, limit - 1);
}

/// The dividend is `factor * high + low` with `0 <= low < factor`; the divisor `factor * divisor`.
struct Digits {
  Index factor, high, low, divisor;
};

std::optional<Digits> splitAtFactor(Index dividend, Index divisor) {
  if (divisor.terms().size() != 1) return std::nullopt;
  const Term& whole = divisor.terms().front();
  for (const Term& term : dividend.terms()) {
    if (term.factors.empty()) continue;
    Term common{std::gcd(term.coefficient, whole.coefficient), {}};
    std::ranges::set_intersection(term.factors, whole.factors, std::back_inserter(common.factors),
                                  precedes);
    const Index factor = Index::of(common);
    const std::optional<Term> remaining = divideTerm(whole, common);
    if (!remaining || factor == 1 || factor == divisor || factor.bounds().low < 0) continue;
    const auto [high, low] = takeMultiples(dividend, factor);
    if (liesBelow(low, factor)) return Digits{factor, high, low, Index::of(*remaining)};
  }
  return std::nullopt;
}

const Atom* atomOfKind(Index index, Atom::Kind kind) {
  const Atom* atom = index.atom();
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

Index quotientOf(Index a, Index b) {
  const auto [whole, rest] = takeMultiples(a, b);
  if (rest == 0 || liesBelow(rest, b)) return whole;
  if (const auto digits = splitAtFactor(rest, b)) {
    return whole + floorDiv(digits->high, digits->divisor);
  }
  // (x / c + k) / b is (x + c * k) / (c * b).
  const Term& last = rest.terms().back();
  const Index offset = last.factors.empty() ? last.coefficient : 0;
  if (const Atom* inner = atomOfKind(rest - offset, Atom::Kind::FloorDiv)) {
    return whole + floorDiv(inner->a + inner->b * offset, inner->b * b);
  }
  // (x % (b * c)) / b is (x / b) % c.
  if (const Atom* inner = atomOfKind(rest, Atom::Kind::Mod)) {
    if (const auto c = exactDiv(inner->b, b)) return whole + mod(floorDiv(inner->a, b), *c);
  }
  const Index result = makeAtom(Atom::Kind::FloorDiv, rest, b);
  const Interval bounds = result.bounds();
  return whole + (bounds.low == bounds.high ? Index(bounds.low) : result);
}

Index remainderOf(Index a, Index b) {
  const Index rest = takeMultiples(a, b).rest;
  if (rest == 0 || liesBelow(rest, b)) return rest;
  if (const auto digits = splitAtFactor(rest, b)) {
    return digits->factor * mod(digits->high, digits->divisor) + digits->low;
  }
  // (x % (b * c)) % b is x % b.
  if (const Atom* inner = atomOfKind(rest, Atom::Kind::Mod)) {
    if (exactDiv(inner->b, b)) return mod(inner->a, b);
  }
  if (const Index quotient = floorDiv(rest, b); quotient.isConstant()) return rest - quotient * b;
  return makeAtom(Atom::Kind::Mod, rest, b);
}

/// `sum` holds `weight * (x % b)`, which is `low`. Joins that with the digit above it.
std::optional<Index> joinDigits(Index sum, const Atom& low, Index weight) {
  const auto replace = [&](Index high, Index joined) -> std::optional<Index> {
    const Index upper = weight * low.b * high;
    if (high.isConstant() || !holdsAllTerms(sum, upper)) return std::nullopt;
    const Index lower = weight * Index::of(low);
    std::vector<Term> terms(sum.terms().begin(), sum.terms().end());
    for (const Index part : {upper, lower}) {
      for (const Term& term : part.terms()) std::erase(terms, term);
    }
    return Index::sum(std::move(terms)) + weight * joined;
  };
  const Index quotient = floorDiv(low.a, low.b);
  if (const auto joined = replace(quotient, low.a)) return joined;
  for (const Term& term : sum.terms()) {
    for (const Atom* high : term.factors) {
      if (high->kind != Atom::Kind::Mod || high->a != quotient) continue;
      if (const auto joined = replace(Index::of(*high), mod(low.a, low.b * high->b))) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace

int64_t floorDivide(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

Index floorDiv(Index a, Index b) {
  if (const auto divisor = b.constant()) {
    if (*divisor == 0) return 0;
    if (*divisor == 1) return a;
    if (*divisor < 0) return floorDiv(-a, -b);
    if (a.isConstant()) return floorDivide(a.value(), *divisor);
  }
  return currentTables().quotients.get(a, b, quotientOf);
}

Index mod(Index a, Index b) {
  if (const auto divisor = b.constant()) {
    if (*divisor == 0 || *divisor == 1) return 0;
    if (*divisor < 0) return -mod(-a, -b);
    if (a.isConstant()) return a.value() % *divisor + (a.value() % *divisor < 0 ? *divisor : 0);
  }
  return currentTables().remainders.get(a, b, remainderOf);
}

Index ceilDiv(Index a, Index b) { return floorDiv(a + b - 1, b); }

std::optional<Index> exactDiv(Index a, Index b) {
  if (b == 0) return std::nullopt;
  const auto [quotient, rest] = takeMultiples(a, b);
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

std::optional<Index> recombine(Index sum) {
  if (sum.terms().size() < 2) return std::nullopt;
  for (const Term& term : sum.terms()) {
    for (size_t k = 0; k < term.factors.size(); ++k) {
      if (term.factors[k]->kind != Atom::Kind::Mod) continue;
      Term weight = term;
      weight.factors.erase(weight.factors.begin() + static_cast<ptrdiff_t>(k));
      if (const auto joined = joinDigits(sum, *term.factors[k], Index::of(weight))) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace onnx2so::ir
