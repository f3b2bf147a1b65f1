#include "frontend/random_streams.h"

#include <algorithm>

#include "ir/model/seed.h"
#include "ir/tensor_ops.h"

namespace onnx2so::frontend {
namespace {

using ir::Arithmetic;
using ir::DType;
using ir::Scalar;

constexpr int kRounds = 20;
constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
constexpr uint32_t kKeyParity = 0x1bd11bda;

Scalar word(int64_t value) { return Scalar::integer(DType::U32, value); }
Scalar exclusiveOr(Scalar a, Scalar b) { return apply(Arithmetic::Xor, a, b); }

/// The low and the high half of a 64-bit integer.
RandomBits halvesOf(Scalar x) {
  return {cast(x, DType::U32),
          cast(apply(Arithmetic::Shr, x, Scalar::integer(x.type(), 32)), DType::U32)};
}

Scalar rotateLeft(Scalar x, int count) {
  return apply(Arithmetic::Shl, x, word(count)) | apply(Arithmetic::Shr, x, word(32 - count));
}

}  // namespace

RandomBits randomBitsAt(const RandomBits& key, Scalar position) {
  const Scalar schedule[] = {key[0], key[1],
                             exclusiveOr(exclusiveOr(key[0], key[1]), word(kKeyParity))};
  const auto [low, high] = halvesOf(position);
  Scalar left = low + key[0], right = high + key[1];
  for (int round = 1; round <= kRounds; ++round) {
    left = left + right;
    right = exclusiveOr(rotateLeft(right, kRotations[(round - 1) % 8]), left);
    if (round % 4 != 0) continue;
    const int injection = round / 4;
    left = left + schedule[injection % 3];
    right = right + (schedule[(injection + 1) % 3] + word(injection));
  }
  return {left, right};
}

void RandomStreams::addParameters(RandomState state, ir::Builder& builder,
                                  std::vector<std::string>& names) {
  const auto add = [&](const char* name, DType type) {
    names.emplace_back(name);
    return builder.tensor(builder.parameter(ir::TensorType{type, {}}));
  };
  if (state >= RandomState::Runs) run_ = add(ir::kRunsState, DType::I64);
  if (state >= RandomState::RunsAndSeed) seed_ = add(ir::kSeedState, DType::U64);
}

std::vector<std::pair<std::string, ir::Value>> RandomStreams::nextState() const {
  std::vector<std::pair<std::string, ir::Value>> next;
  if (run_) next.emplace_back(ir::kRunsState, (*run_ + scalarLike(*run_, 1)).value());
  if (seed_) next.emplace_back(ir::kSeedState, seed_->value());
  return next;
}

RandomBits RandomStreams::nextKey(std::optional<int64_t> seed) {
  needed_ = std::max(needed_, seed ? RandomState::Runs : RandomState::RunsAndSeed);
  const Scalar origin =
      !seed && seed_ ? (*seed_)({}) : Scalar::integer(DType::I64, seed.value_or(0));
  RandomBits key = randomBitsAt(halvesOf(origin), Scalar::of(count_++));
  if (run_) key = randomBitsAt(key, (*run_)({}));
  for (const ir::Index iteration : iterations_) key = randomBitsAt(key, Scalar::of(iteration));
  return key;
}

std::vector<ir::Value> RandomStreams::inIteration(
    ir::Index number, const std::function<std::vector<ir::Value>()>& build) {
  iterations_.push_back(number);
  // The importer may catch an error from the body, and go on.
  struct Leave {
    std::vector<ir::Index>* iterations;
    ~Leave() { iterations->pop_back(); }
  } const leave{&iterations_};
  return build();
}

}  // namespace onnx2so::frontend
