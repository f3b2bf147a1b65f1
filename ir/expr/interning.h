#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/expr/pool.h"
#include "ir/expr/scalar.h"

/// What the files of this folder share. Nothing outside it should need this.
namespace onnx2so::ir {

constexpr uint64_t mixHash(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed ^ value ^ (seed << 7)) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
  mixed ^= mixed >> 29;
  return mixed * 0xbf58476d1ce4e5b9 ^ (mixed >> 32);
}

struct IndexNode {
  std::vector<Term> terms;
  uint64_t hash = 0;
  Interval bounds{};
  std::vector<const Atom*> variables{};
  bool readsData = false;
};

struct ScalarNode {
  Scalar::Kind kind;
  DType type;
  Arithmetic op = Arithmetic::Cast;
  /// A constant's bits, or a load's operand.
  int64_t payload = 0;
  Point indices{};
  std::vector<Scalar> arguments{};
  uint64_t hash = 0;
  std::vector<const Atom*> variables{};
};

/// Keeps one copy of each distinct node.
template <class Node>
class Interner {
 public:
  /// `node.hash` must be set. `complete` fills in what is derived, and runs only for a new node.
  template <class Equal, class Complete>
  const Node* intern(Node node, Equal equal, Complete complete) {
    const std::scoped_lock lock(mutex_);
    for (auto [it, end] = byHash_.equal_range(node.hash); it != end; ++it) {
      if (equal(*it->second, node)) return it->second;
    }
    complete(node);
    const Node* kept = &nodes_.emplace_back(std::move(node));
    byHash_.emplace(kept->hash, kept);
    return kept;
  }

 private:
  std::mutex mutex_;
  std::deque<Node> nodes_;
  std::unordered_multimap<uint64_t, const Node*> byHash_;
};

/// The results of an operation on two indices.
template <class Result>
class Memo {
 public:
  /// `compute` runs without the lock, since it may ask for other results.
  Result get(Index a, Index b, Result (*compute)(Index, Index)) {
    const std::pair key(a.terms().data(), b.terms().data());
    std::unique_lock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    lock.unlock();
    const Result result = compute(a, b);
    lock.lock();
    known_.emplace(key, result);
    return result;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const Term*, const Term*>, Result> known_;
};

struct ExpressionPool::Tables {
  Interner<Atom> atoms;
  Interner<IndexNode> indices;
  Interner<ScalarNode> scalars;
  /// The same few divisions and proofs are asked for again and again.
  Memo<Index> quotients, remainders;
  Memo<Proof> proofs;
};

inline ExpressionPool::Tables& currentTables() { return ExpressionPool::current().tables(); }

/// The canonical order of atoms.
bool precedes(const Atom* a, const Atom* b);

/// Adds to a set of variables that is kept in canonical order.
void addVariables(std::vector<const Atom*>& set, std::span<const Atom* const> more);

/// The atom itself, with no simplification.
Index makeAtom(Atom::Kind kind, Index a, Index b);

/// Undoes a split into quotient and remainder: `b * (x / b) + x % b` is `x`. Gives nothing if `sum`
/// holds no such pair.
std::optional<Index> recombine(Index sum);

int64_t floorDivide(int64_t a, int64_t b);

Interval boundsOf(const Atom& atom);
Interval boundsOf(std::span<const Term> terms);

}  // namespace onnx2so::ir
