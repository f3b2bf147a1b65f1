#include "tests/codegen/kernels/amx_model.h"

#if defined(__x86_64__)

#include <ucontext.h>

#include <array>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace onnx2so::test {
namespace {

struct Tile {
  int rows, bytesInRow;
  uint8_t bytes[16][64];

  template <class Element>
  Element at(int row, int column) const {
    Element element{};
    std::memcpy(&element, &bytes[row][column * sizeof element], sizeof element);
    return element;
  }
};

struct {
  std::array<Tile, 8> tiles;
  bool isConfigured;
  int64_t multiplications;
} unit;

void require(bool condition) {
  if (!condition) std::abort();
}

Tile& tileNumbered(int number) {
  require(unit.isConfigured && number < 8 && unit.tiles[number].rows > 0);
  return unit.tiles[number];
}

void configure(const uint8_t* bytes) {
  require(bytes[0] == 1);
  for (int k = 1; k < 64; ++k) require((k >= 16 && k < 32) || (k >= 48 && k < 56) || bytes[k] == 0);
  for (int k = 0; k < 8; ++k) {
    const Tile& tile =
        unit.tiles[k] = {bytes[48 + k], bytes[16 + 2 * k] | bytes[17 + 2 * k] << 8, {}};
    require(tile.rows <= 16 && tile.bytesInRow <= 64 && (tile.rows == 0) == (tile.bytesInRow == 0));
  }
  unit.isConfigured = true;
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 : x; }
float widened(uint16_t bits) { return flushed(std::bit_cast<float>(uint32_t{bits} << 16)); }

void multiply(Tile& sums, const Tile& left, const Tile& right, bool isBytes) {
  require(&sums != &left && &sums != &right && &left != &right && sums.rows == left.rows &&
          sums.bytesInRow == right.bytesInRow && left.bytesInRow == 4 * right.rows);
  for (int m = 0; m < sums.rows; ++m) {
    for (int n = 0; n < sums.bytesInRow / 4; ++n) {
      auto whole = sums.at<uint32_t>(m, n);
      float halves[2] = {};
      for (int k = 0; k < right.rows; ++k) {
        for (int i = 0; isBytes && i < 4; ++i)
          whole += left.at<uint8_t>(m, 4 * k + i) * right.at<int8_t>(k, 4 * n + i);
        for (int i = 0; !isBytes && i < 2; ++i)
          halves[i] = flushed(std::fma(widened(left.at<uint16_t>(m, 2 * k + i)),
                                       widened(right.at<uint16_t>(k, 2 * n + i)), halves[i]));
      }
      if (!isBytes)
        whole = std::bit_cast<uint32_t>(flushed(sums.at<float>(m, n) + (halves[0] + halves[1])));
      std::memcpy(&sums.bytes[m][n * sizeof whole], &whole, sizeof whole);
    }
  }
  ++unit.multiplications;
}

/// An instruction with the three-byte VEX prefix, of the opcode map 0F38.
struct Decoded {
  enum Prefix : uint8_t { None, Of66, OfF3, OfF2 };

  int prefix, opcode, reg, rm, vvvv;
  bool hasMemory;
  int64_t base = 0, scaledIndex = 0, length = 5;

  Decoded(const uint8_t* code, const greg_t* registers)
      : prefix(code[2] & 3),
        opcode(code[3]),
        reg(code[4] >> 3 & 7),
        rm(code[4] & 7),
        vvvv(~code[2] >> 3 & 15),
        hasMemory(code[4] >> 6 != 3) {
    static constexpr int kGeneral[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                       REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                       REG_R12, REG_R13, REG_R14, REG_R15};
    require(code[0] == 0xc4 && (code[1] & 0x1f) == 2);
    if (!hasMemory) return;
    const int mod = code[4] >> 6;
    int low = rm;
    if (rm == 4) {
      const int sib = code[length++], index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);
      if (index != 4) scaledIndex = registers[kGeneral[index]] * (1 << (sib >> 6));
      low = sib & 7;
    }
    require(mod != 0 || low != 5);
    int32_t displacement = 0;
    if (mod == 1) displacement = std::bit_cast<int8_t>(code[length]);  // NOLINT: it is a number
    if (mod == 2) std::memcpy(&displacement, code + length, sizeof displacement);
    length += mod == 2 ? 4 : mod;
    base = registers[kGeneral[low | (~code[1] >> 2 & 8)]] + displacement;
  }

  bool is(Prefix wanted, int code) const { return prefix == wanted && opcode == code; }
  uint8_t* rowAt(int row) const { return std::bit_cast<uint8_t*>(base + row * scaledIndex); }
};

void execute(const Decoded& op) {
  using enum Decoded::Prefix;
  if (op.is(None, 0x49) && op.hasMemory) return configure(op.rowAt(1));
  if (op.is(None, 0x49)) {
    unit.isConfigured = false;
    return;
  }
  Tile& tile = tileNumbered(op.reg);
  if (op.is(Of66, 0x5e) || op.is(OfF3, 0x5c))
    return multiply(tile, tileNumbered(op.rm), tileNumbered(op.vvvv), op.opcode == 0x5e);
  const bool zeroes = op.is(OfF2, 0x49), loads = op.is(OfF2, 0x4b), stores = op.is(OfF3, 0x4b);
  require(zeroes || loads || stores);
  if (!stores) std::memset(tile.bytes, 0, sizeof tile.bytes);
  for (int row = 0; row < tile.rows; ++row) {
    if (loads) std::memcpy(tile.bytes[row], op.rowAt(row), tile.bytesInRow);
    if (stores) std::memcpy(op.rowAt(row), tile.bytes[row], tile.bytesInRow);
  }
}

/// qemu does not align the stack for a handler.
[[gnu::force_align_arg_pointer]] void handle(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Decoded op(std::bit_cast<const uint8_t*>(registers[REG_RIP]), registers);
  execute(op);
  registers[REG_RIP] += op.length;
}

}  // namespace

AmxModel::AmxModel() {
  unit = {};
  struct sigaction action{};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, nullptr);
}

AmxModel::~AmxModel() { std::signal(SIGILL, SIG_DFL); }

int64_t AmxModel::multiplications() { return unit.multiplications; }
bool AmxModel::isConfigured() { return unit.isConfigured; }

}  // namespace onnx2so::test

#endif
