// TfIdfVectorizer. Each token of a row is looked up once, which gives it a number. The n-grams are
// a trie of those numbers, whose edges are in a hash table. A row's hits are listed as sparse rows,
// so what follows need not go through the whole vocabulary.

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "frontend/operators/table.h"
#include "frontend/operators/text/text.h"
#include "frontend/strings/string_table.h"
#include "ir/sparse_rows.h"

namespace onnx2so::frontend {
namespace {

using text::shiftRight;
using text::tableOf;

/// Fibonacci hashing: the top bits of a key times this are well mixed.
constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

/// Where to start probing for `key` among `slots`, of which there are up to 2^32.
int64_t firstSlot(int64_t key, int64_t slots) { return (key * kGoldenRatio >> 32) * slots >> 32; }

Scalar firstSlot(Scalar key, Scalar slots) {
  const Scalar ratio = Scalar::constant(DType::U64, {std::bit_cast<int64_t>(kGoldenRatio)});
  const Scalar mixed = shiftRight(cast(key, DType::U64) * ratio, 32);
  return cast(shiftRight(mixed * cast(slots, DType::U64), 32), DType::I64);
}

/// Probes the first `slots` of `extent` linearly until `isSettled`, and gives that slot.
Index probe(ir::SerialBuilder& s, Scalar key, Scalar slots, Index extent,
            const std::function<Scalar(Index slot)>& isSettled) {
  const ir::Variable next = s.variable(firstSlot(key, slots));
  const Index slot = Index::checked(next, extent);
  s.loopWhile(!isSettled(slot),
              [&] { next.set(select(less(next + 1, slots), next + 1, Scalar::of(0))); });
  return slot;
}

using Numbering = std::unordered_map<int64_t, int64_t>;

/// A constant hash table: a row has a key and its number, which is -1 in a free slot.
Tensor hashTableOf(ir::Builder& builder, const Numbering& numbering) {
  // Most lookups fail, which is quicker in a sparser table as long as that stays in the cache.
  constexpr int64_t kCachedSlots = 1 << 15;
  const int64_t keys = std::ssize(numbering);
  const int64_t slots = std::max(2 * keys, std::min(8 * keys, kCachedSlots)) + 1;
  // The order of insertion decides the table, which must be the same in every build.
  std::vector<std::pair<int64_t, int64_t>> entries(numbering.begin(), numbering.end());
  std::ranges::sort(entries);
  std::vector<ir::Number> cells(2 * slots, {-1});
  for (const auto& [key, number] : entries) {
    int64_t slot = firstSlot(key, slots);
    while (cells[2 * slot + 1].bits >= 0) slot = (slot + 1) % slots;
    cells[2 * slot] = {key};
    cells[2 * slot + 1] = {number};
  }
  return builder.constant(ir::Array::ofNumbers(DType::I64, {slots, 2}, cells));
}

/// The number of `key`, or -1.
Scalar lookUp(ir::SerialBuilder& s, Tensor table, Scalar key) {
  key = s.let(key);
  const auto isSettled = [&](Index slot) {
    return isNegative(table({slot, 1})) | equal(table({slot, 0}), key);
  };
  return table({probe(s, key, Scalar::of(table.dim(0)), table.dim(0), isSettled), 1});
}

/// The distinct tokens of the pool, numbered from 0.
struct Lexicon {
  int64_t size = 0;
  /// The pool, as those numbers.
  std::vector<int64_t> pool{};
  /// The input's elements, which for strings are their spans.
  Tensor tokens;
  /// What `numberOf` reads. That gives -1 for a token that the pool lacks.
  std::vector<Tensor> tensors{};
  std::function<Scalar(ir::SerialBuilder& s, Scalar token)> numberOf{};
};

Lexicon lexiconOfStrings(OnnxNode& node) {
  const auto x = StringTensor::fromValue(node.builder(), node.value(0));
  Lexicon lexicon{.tokens = x.spans};
  std::unordered_map<std::string, int64_t> numbers;
  std::vector<std::string> words;
  for (const std::string& word : node.texts("pool_strings")) {
    const auto [entry, isNew] = numbers.try_emplace(word, numbers.size());
    if (isNew) words.push_back(word);
    lexicon.pool.push_back(entry->second);
  }
  const StringTable table(node.builder(), words);
  lexicon.size = std::ssize(words);
  lexicon.tensors = table.tensors();
  lexicon.tensors.push_back(x.bytes);
  lexicon.numberOf = [=](ir::SerialBuilder& s, Scalar span) {
    return table.find(s, x.bytes, span);
  };
  return lexicon;
}

Lexicon lexiconOfIntegers(OnnxNode& node) {
  Lexicon lexicon{.tokens = cast(node.input(0), DType::I64)};
  Numbering numbers;
  for (const int64_t token : node.integers("pool_int64s")) {
    lexicon.pool.push_back(numbers.try_emplace(token, numbers.size()).first->second);
  }
  const Tensor table = hashTableOf(node.builder(), numbers);
  lexicon.size = std::ssize(numbers);
  lexicon.tensors = {table};
  lexicon.numberOf = [=](ir::SerialBuilder& s, Scalar token) { return lookUp(s, table, token); };
  return lexicon;
}

/// What finding each n-gram of the pool does to a row of the output.
struct Tally {
  std::vector<int64_t> columns;
  /// In the order of the pool's n-grams and not of the output's columns, as in onnxruntime.
  std::vector<double> weights;
  /// Otherwise only the n-gram's presence counts.
  bool adds;
};

Tally tallyOf(OnnxNode& node) {
  enum class Mode : uint8_t { Counts, Presence, WeightedCounts };
  if (!node.has("mode")) fail("the attribute 'mode' is missing");
  const auto mode = node.choice<Mode>(
      "mode", {{"TF", Mode::Counts}, {"IDF", Mode::Presence}, {"TFIDF", Mode::WeightedCounts}});
  Tally tally{node.integers("ngram_indexes"), node.reals("weights"), mode != Mode::Presence};
  const auto isColumn = [](int64_t column) { return column >= 0 && column < ir::kMaxDimension; };
  if (tally.columns.empty() || !std::ranges::all_of(tally.columns, isColumn)) {
    fail("'ngram_indexes' must hold positions in the output");
  }
  const size_t count = tally.columns.size();
  if (tally.weights.empty() || mode == Mode::Counts) tally.weights.assign(count, 1);
  if (tally.weights.size() != count) fail("'weights' must have {} elements", count);
  return tally;
}

/// The n-grams of the lengths that the node counts. A token's number is also its node.
struct Trie {
  /// From `parent * tokens + token` to the child.
  Numbering edges;
  /// For each node, the column and the weight of its n-gram. The column is -1 if it has none.
  std::vector<int32_t> columns;
  std::vector<float> weights;
  int64_t depth = 1;
};

Trie trieOf(OnnxNode& node, const Lexicon& lexicon, const Tally& tally) {
  const int64_t shortest = node.integer("min_gram_length");
  const int64_t longest = node.integer("max_gram_length");
  if (shortest < 1 || longest < shortest) {
    fail("n-grams cannot have lengths from {} to {}", shortest, longest);
  }
  std::vector<int64_t> starts = node.integers("ngram_counts");
  starts.push_back(std::ssize(lexicon.pool));
  if (starts.front() < 0 || !std::ranges::is_sorted(starts)) {
    fail("'ngram_counts' must be rising positions in the pool");
  }
  Trie trie{{}, std::vector<int32_t>(lexicon.size, -1), std::vector<float>(lexicon.size)};
  size_t gram = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    if ((starts[length] - starts[length - 1]) % length != 0) {
      fail("the pool holds a part of a {}-gram", length);
    }
    for (int64_t first = starts[length - 1]; first < starts[length]; first += length, ++gram) {
      if (length < shortest || length > longest) continue;
      if (gram >= tally.columns.size()) {
        fail("'ngram_indexes' must have an element for each n-gram");
      }
      int64_t end = lexicon.pool[first];
      for (const int64_t token : std::span(lexicon.pool).subspan(first + 1, length - 1)) {
        end = trie.edges.try_emplace(end * lexicon.size + token, trie.columns.size()).first->second;
        trie.columns.resize(lexicon.size + trie.edges.size(), -1);
      }
      if (trie.columns[end] >= 0) fail("the pool holds the same {}-gram twice", length);
      trie.weights.resize(trie.columns.size());
      trie.columns[end] = static_cast<int32_t>(tally.columns[gram]);
      trie.weights[end] = static_cast<float>(tally.weights[gram]);
      trie.depth = length;
    }
  }
  return trie;
}

/// Lists each column of one row when it is first met. A local hash table finds its entry again.
class RowWriter {
 public:
  /// This row has at most `mostHits` updates. Only so much of the table is cleared and used.
  RowWriter(ir::SerialBuilder& s, Index rows, Index capacity, Scalar mostHits)
      : s_(&s),
        row_(s.point()[0]),
        columns_(s.result(DType::I32, {rows, capacity})),
        values_(s.result(DType::F32, {rows, capacity})),
        entries_(s.local(DType::I32, {2 * capacity})),
        slots_(s.let(2.0 * min(mostHits, Scalar::of(capacity)))),
        count_(s.variable(Scalar::of(0))) {
    s.loop(capacity, [&](Index k) {
      columns_.store({row_, k}, Scalar::integer(DType::I32, 0));
      values_.store({row_, k}, Scalar::real(DType::F32, 0));
    });
    s.loop(0, Index::checked(slots_, 2 * capacity + 1), 2 * capacity,
           [&](Index slot) { entries_.store({slot}, Scalar::integer(DType::I32, -1)); });
  }

  /// Changes the value in `column`, an I32. It is 0 at first.
  void update(Scalar column, const std::function<Scalar(Scalar old)>& change) const {
    const auto entryIn = [&](Index slot) -> Point {
      return {row_, Index::checked(cast(entries_({slot}), DType::I64), columns_.shape()[1])};
    };
    const Index slot = probe(*s_, column, slots_, entries_.shape()[0], [&](Index each) {
      return guard(isNegative(entries_({each})), Scalar::boolean(true),
                   equal(columns_(entryIn(each)), column));
    });
    s_->when(isNegative(entries_({slot})), [&] {
      entries_.store({slot}, cast(count_, DType::I32));
      count_.add(1);
      columns_.store(entryIn(slot), column);
    });
    values_.store(entryIn(slot), change(values_(entryIn(slot))));
  }

  Scalar count() const { return count_; }

 private:
  ir::SerialBuilder* s_;
  Index row_;
  ir::Buffer columns_, values_, entries_;
  Scalar slots_;
  ir::Variable count_;
};

/// The first `count` tokens of a row, as their numbers. The pool lacks the others.
struct NumberedRow {
  ir::Buffer numbers;
  Index count;
};

/// A short text among long ones is mostly padding. So the token that a row ends with is looked up
/// once, however often it repeats there.
NumberedRow numberRow(ir::SerialBuilder& s, const Lexicon& lexicon) {
  const Index size = lexicon.tokens.dim(1);
  const auto token = [&](Index position) { return lexicon.tokens({s.point()[0], position}); };
  const ir::Variable tail = s.variable(Scalar::of(0));
  s.loop(size, [&](Index position) {
    tail.set(select(equal(token(position), token(size - 1)), tail, Scalar::of(position + 1)));
  });
  const ir::Buffer numbers = s.local(DType::I64, {size});
  const ir::Variable number = s.variable(Scalar::of(-1));
  const Index padding = Index::checked(tail, size + 1);
  s.loop(0, padding + 1, size, [&](Index position) {
    number.set(lexicon.numberOf(s, token(position)));
    numbers.store({position}, number);
  });
  const Index count = s.let(select(isNegative(number), tail, Scalar::of(size)), size + 1);
  s.loop(padding, count, size, [&](Index position) { numbers.store({position}, number); });
  return {numbers, count};
}

ir::SparseRows tallyRows(const Lexicon& lexicon, const Trie& trie, const Tally& tally,
                         int64_t mostSkipped) {
  ir::Builder& builder = lexicon.tokens.builder();
  const Tensor edges = hashTableOf(builder, trie.edges);
  const Tensor columnOf = tableOf(builder, DType::I32, trie.columns);
  const Tensor weightOf = tableOf(builder, DType::F32, trie.weights);
  const bool isWeighted = std::ranges::any_of(tally.weights, [](double w) { return w != 1; });
  std::vector<Tensor> inputs = lexicon.tensors;
  inputs.insert(inputs.end(), {lexicon.tokens, edges, columnOf, weightOf});

  const Index rows = lexicon.tokens.dim(0), size = lexicon.tokens.dim(1);
  const Index width = std::ranges::max(tally.columns) + 1;
  const Index strides = trie.depth == 1 || mostSkipped == 0 ? 1 : min(size, mostSkipped + 1);
  const Index hitsPerToken = min(1 + (trie.depth - 1) * strides, width);
  ir::SerialBuilder s(builder, inputs, {rows});
  const NumberedRow tokens = numberRow(s, lexicon);
  const RowWriter row(s, rows, clamp(min(size, width) * hitsPerToken, 1, width),
                      Scalar::of(tokens.count) * Scalar::of(hitsPerToken));

  const auto walkFrom = [&](Index first, Index skipped) {
    const ir::Variable node = s.variable(tokens.numbers({first}));
    const ir::Variable length = s.variable(Scalar::of(1));
    s.loopWhile(!isNegative(node), [&] {
      const Point at = {Index::checked(node, columnOf.dim(0))};
      const Scalar column = s.let(columnOf(at));
      const Scalar weight = isWeighted ? weightOf(at) : Scalar::real(DType::F32, 1);
      // A 1-gram has no stride, and counts once.
      s.when(!isNegative(column) & (nonNegative(-skipped) | less(Scalar::of(1), length)), [&] {
        row.update(column, [&](Scalar old) { return tally.adds ? old + weight : weight; });
      });
      const Scalar position = Scalar::of(first) + length * Scalar::of(skipped + 1);
      const Scalar token = s.let(
          guard(less(length, Scalar::of(trie.depth)) & less(position, Scalar::of(tokens.count)),
                tokens.numbers({Index::checked(position, size)}), Scalar::of(-1)));
      s.when(
          isNegative(token), [&] { node.set(token); },
          [&] { node.set(lookUp(s, edges, node * Scalar::of(lexicon.size) + token)); });
      length.add(1);
    });
  };
  s.loop(strides, [&](Index skipped) {
    s.loop(0, tokens.count, size, [&](Index first) { walkFrom(first, skipped); });
  });
  s.result(DType::I64, {rows}).store(s.point(), row.count());
  const std::vector<Tensor> results = s.finish();
  return {results[0], results[1], results[2], width};
}

Results importTfIdfVectorizer(OnnxNode& node) {
  const bool isText = holdsStrings(node.value(0));
  Lexicon lexicon = isText ? lexiconOfStrings(node) : lexiconOfIntegers(node);
  if (lexicon.size == 0) fail("this input needs a '{}'", isText ? "pool_strings" : "pool_int64s");
  const int rank = lexicon.tokens.rank();
  if (rank != 1 && rank != 2) fail("'X' must have rank 1 or 2, but has rank {}", rank);
  if (rank == 1) lexicon.tokens = unsqueeze(lexicon.tokens, 0);
  const int64_t mostSkipped = std::min(node.integer("max_skip_count"), ir::kMaxDimension);
  if (mostSkipped < 0) fail("'max_skip_count' must not be negative, but is {}", mostSkipped);
  const Tally tally = tallyOf(node);
  const Tensor y = tallyRows(lexicon, trieOf(node, lexicon, tally), tally, mostSkipped).toDense();
  return {rank == 1 ? squeeze(y, 0) : y};
}

constexpr Operator kOperators[] = {
    {"TfIdfVectorizer", Since{9}, importTfIdfVectorizer},
};

}  // namespace

std::span<const Operator> ngramOperators() { return kOperators; }

}  // namespace onnx2so::frontend
