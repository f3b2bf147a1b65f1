// A GPU's registers hold single elements, so each lane of the loop IR becomes a variable of its
// own. Vectors are left only in accesses to memory, where an offset is known to be aligned.

#include "codegen/cuda/kernel_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "codegen/cuda/index_printer.h"
#include "ir/error.h"
#include "runtime/device.h"

namespace onnx2so::codegen::cuda {
namespace {

using ir::Arithmetic;
using ir::DType;
using ir::Index;
using loop::Primitive;

constexpr unsigned char kPrelude[] = {
#include "codegen/cuda/device.inc"
    '\n',
#include "codegen/cuda/arithmetic.inc"
};

using Word = runtime::Device::Word;

constexpr int64_t kMostUnrolledIterations = 16;
constexpr int64_t kMostUnrolledLines = 2500;

/// An expression for each lane.
using Lanes = std::vector<std::string>;

bool isHalf(DType type) { return type == DType::F16 || type == DType::BF16; }
/// How "device.cuh" ends the names of its conversions.
std::string_view suffixOf(DType half) { return half == DType::F16 ? "F16" : "BF16"; }

std::string_view typeOf(DType type) { return isHalf(type) ? "u16" : nameOf(type); }
std::string_view storedTypeOf(DType type) { return type == DType::Bool ? "u8" : typeOf(type); }

std::string literalOf(DType type, ir::Number value) {
  const std::string_view name = typeOf(type);
  if (!isFloat(type)) {
    if (value.bits == int32_t(value.bits)) return fmt::format("{}({})", name, value.bits);
    return fmt::format("{}({:#x}ull)", name, static_cast<uint64_t>(value.bits));
  }
  if (std::isfinite(value.real())) return fmt::format("{}({:#})", name, value.real());
  if (type == DType::F64)
    return fmt::format("bitcast<f64>({:#x}ull)", static_cast<uint64_t>(value.bits));
  return fmt::format("bitcast<f32>({:#x}u)",
                     std::bit_cast<uint32_t>(static_cast<float>(value.real())));
}

std::string castOf(DType from, DType to, const std::string& value) {
  if (from == DType::F16) return fmt::format("widenHalf({})", value);
  if (from == DType::BF16) return fmt::format("bitcast<f32>(u32({}) << 16)", value);
  if (isFloat(from) && isInteger(to)) return fmt::format("saturate<{}>({})", typeOf(to), value);
  return fmt::format("{}({})", typeOf(to), value);
}

/// Null unless an operator of C++ follows the rules of `op`.
const char* operatorOf(Arithmetic op, DType type) {
  switch (op) {
    case Arithmetic::Eq: return "==";
    case Arithmetic::Lt: return "<";
    case Arithmetic::Le: return "<=";
    case Arithmetic::Add: return isFloat(type) ? "+" : nullptr;
    case Arithmetic::Sub: return isFloat(type) ? "-" : nullptr;
    case Arithmetic::Mul: return isFloat(type) ? "*" : nullptr;
    case Arithmetic::Div: return type == DType::F64 ? "/" : nullptr;
    default: return nullptr;
  }
}

/// One lane of an operation that works lane by lane.
std::string formulaOf(const loop::Compute& compute, const Lanes& x) {
  const DType from = compute.operands[0].type, to = compute.result.type;
  if (const auto* op = std::get_if<Arithmetic>(&compute.op)) {
    if (*op == Arithmetic::Cast) return castOf(from, to, x[0]);
    if (const char* sign = operatorOf(*op, from)) return fmt::format("{} {} {}", x[0], sign, x[1]);
    return fmt::format("op_{}({})", nameOf(*op), fmt::join(x, ", "));
  }
  switch (std::get<Primitive>(compute.op)) {
    case Primitive::Read: return x[0];
    case Primitive::MulAdd:
      return fmt::format("{}({})", to == DType::F32 ? "fmaf" : "fma", fmt::join(x, ", "));
    case Primitive::Select: return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
    case Primitive::Bitcast: return fmt::format("bitcast<{}>({})", typeOf(to), x[0]);
    default: ONNX2SO_UNREACHABLE();
  }
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const Variant& variant)
      : variant_(variant),
        registers_(variant.program.registerCount),
        constants_(variant.program.registerCount) {}

  std::string bodyOf(std::span<const Index> symbols) {
    return text_.nested([&] {
      const int buffers = variant_.program.bufferCount;
      int word = Word::FirstBuffer;
      for (int k = 0; k < buffers; ++k)
        write("char* const p{} = globalMemory(arguments.word[{}]);", k, word++);
      if (variant_.program.scratchBytes != 0) write("char* const p{} = sharedMemory();", buffers);
      if (variant_.program.commonBytes != 0)
        write("char* const p{} = globalMemory(arguments.word[{}]);", buffers + 1, +Word::Workspace);
      for (const Index symbol : symbols) bind(symbol, fmt::format("arguments.word[{}]", word++));
      if (variant_.program.phases != 1)
        bind(variant_.program.phase, fmt::format("arguments.word[{}]", word));
      print(variant_.program.body);
      write("LEAVE_WAVE();");
    });
  }

  void operator()(const loop::Literal& s) {
    registers_[s.result.id].assign(s.result.lanes, literalOf(s.result.type, s.value));
  }

  void operator()(const loop::IndexValue& s) {
    registers_[s.result.id] = {fmt::format("i64({})", text_.valueOf(s.value))};
    constants_[s.result.id] = s.value.constant();
  }

  void operator()(const loop::Bind& s) { bind(s.variable, lanesOf(s.value)[0]); }

  void operator()(const loop::Compute& s) {
    const auto* primitive = std::get_if<Primitive>(&s.op);
    if (primitive != nullptr && rearranges(*primitive, s)) return;
    if (isHalf(s.result.type)) return narrow(s.result, lanesOf(s.operands[0]));
    for (int lane = 0; lane < s.result.lanes; ++lane) {
      Lanes operands;
      for (const loop::Register& operand : s.operands) operands.push_back(lanesOf(operand)[lane]);
      addLane(s.result, formulaOf(s, operands));
      if (isHalf(s.operands[0].type))
        widened_[lanesOf(s.result).back()] = {s.operands[0].type, operands[0]};
    }
  }

  void operator()(const loop::Declare& s) {
    Lanes& lanes = registers_[s.variable.id];
    while (std::ssize(lanes) < s.variable.lanes) lanes.push_back(nextNameIn(s.variable));
    write("{} {};", typeOf(s.variable.type), fmt::join(lanes, ", "));
  }

  void operator()(const loop::Assign& s) {
    for (int lane = 0; lane < s.value.lanes; ++lane)
      write("{} = {};", lanesOf(s.variable)[lane], lanesOf(s.value)[lane]);
  }

  void operator()(const loop::Load& s) {
    const int width = widthAt(s.address, s.result.lanes);
    for (int first = 0; first < s.result.lanes; first += width)
      addLanes(s.result, width, fmt::format("load<{}>({})", width, pointerTo(s.address + first)));
  }

  void operator()(const loop::Store& s) {
    const int width = widthAt(s.address, s.value.lanes);
    for (int first = 0; first < s.value.lanes; first += width) {
      write("store<{}>({}, {{{{{}}}}});", width, pointerTo(s.address + first),
            fmt::join(std::span(lanesOf(s.value)).subspan(first, width), ", "));
    }
  }

  void operator()(const loop::Intrinsic& s) {
    if (s.name == "loadIf") return loadIf(s.result, s.addresses[0], s.operands[0]);
    Lanes arguments;
    for (const loop::Address& address : s.addresses) arguments.push_back(pointerTo(address));
    for (const loop::Register& operand : s.operands)
      arguments.insert(arguments.end(), lanesOf(operand).begin(), lanesOf(operand).end());
    const std::string call = fmt::format("{}({})", s.name, fmt::join(arguments, ", "));
    barriers_ += s.name == "barrier" || s.name == "keepRolled" ? 1 : 0;
    if (s.result.lanes == 0) return write("{};", call);
    s.result.lanes == 1 ? addLane(s.result, call) : addLanes(s.result, s.result.lanes, call);
  }

  /// A short loop is unrolled, so that its loads overlap. One with a barrier would gain nothing.
  void operator()(const loop::For& s) {
    const std::string begin = text_.valueOf(s.begin), end = text_.valueOf(s.end);
    const int64_t linesBefore = lines_, barriersBefore = barriers_;
    std::string counter;
    const std::string body = text_.nested([&] {
      counter = text_.declare(s.variable);
      print(s.body);
    });
    const int64_t iterations = (s.end - s.begin).constant().value_or(INT32_MAX);
    const int64_t unrolled = (lines_ - linesBefore) * iterations;
    if (barriers_ > barriersBefore) {
      write("ROLLED");
    } else if (iterations <= kMostUnrolledIterations && unrolled <= kMostUnrolledLines) {
      write("UNROLLED");
      lines_ = linesBefore + unrolled;
    }
    write("for ({0} {1} = {2}; {1} < {3}; ++{1}) {{", IndexPrinter::typeOf(s.variable + 1), counter,
          begin, end);
    text_.addLines(body);
    write("}}");
  }

  void operator()(const loop::While& s) {
    const std::string body = text_.nested([&] {
      print(s.test);
      write("if (!{}) break;", lanesOf(s.condition)[0]);
      print(s.body);
    });
    write("while (true) {{");
    text_.addLines(body);
    write("}}");
  }

  void operator()(const loop::If& s) {
    const std::string ifTrue = text_.nested([&] { print(s.ifTrue); });
    const std::string ifFalse = text_.nested([&] { print(s.ifFalse); });
    write("if ({}) {{", lanesOf(s.condition)[0]);
    text_.addLines(ifTrue);
    if (!ifFalse.empty()) write("}} else {{");
    text_.addLines(ifFalse);
    write("}}");
  }

  /// Barriers and shuffles do not wait for a thread that has ended.
  void operator()(const loop::Fail& /*fail*/) { write("FAIL();"); }

  /// What only the CPU's schedules use.
  void operator()(const auto& /*other*/) { ONNX2SO_UNREACHABLE(); }

 private:
  template <class... Parts>
  void write(fmt::format_string<Parts...> format, Parts&&... parts) {
    text_.addLine(fmt::format(format, std::forward<Parts>(parts)...));
    ++lines_;
  }

  void print(const loop::Block& block) {
    for (const loop::Statement& statement : block) std::visit(*this, statement.kind);
  }

  void bind(Index variable, const std::string& value) {
    write("const {} {} = {};", IndexPrinter::typeOf(variable), text_.declare(variable), value);
  }

  const Lanes& lanesOf(const loop::Register& value) const { return registers_[value.id]; }

  std::string nextNameIn(const loop::Register& result) const {
    if (result.lanes == 1) return fmt::format("r{}", result.id);
    return fmt::format("r{}_{}", result.id, lanesOf(result).size());
  }

  void addLane(const loop::Register& result, const std::string& formula) {
    const std::string name = nextNameIn(result);
    write("const {} {} = {};", typeOf(result.type), name, formula);
    registers_[result.id].push_back(name);
  }

  /// `formula` gives a Vector.
  void addLanes(const loop::Register& result, int count, const std::string& formula) {
    const std::string name = nextNameIn(result);
    write("const auto {} = {};", name, formula);
    for (int lane = 0; lane < count; ++lane) {
      const std::string part = fmt::format("{}.lane[{}]", name, lane);
      registers_[result.id].push_back(result.type == DType::Bool ? "bool(" + part + ")" : part);
    }
  }

  void loadIf(const loop::Register& result, const loop::Address& address,
              const loop::Register& condition) {
    const int width = widthAt(address, result.lanes);
    for (int first = 0; first < result.lanes; first += width) {
      addLanes(result, width,
               fmt::format("loadIf<{}>({}, {})", width, pointerTo(address + first),
                           lanesOf(condition)[0]));
    }
  }

  /// One instruction rounds two floats to 16 bits, and what was widened from those needs none.
  void narrow(const loop::Register& result, const Lanes& source) {
    Lanes& lanes = registers_[result.id];
    while (lanes.size() < source.size()) {
      const size_t lane = lanes.size();
      const auto known = widened_.find(source[lane]);
      if (known != widened_.end() && known->second.first == result.type) {
        lanes.push_back(known->second.second);
        continue;
      }
      const bool isLast = lane + 1 == source.size();
      const std::string pair = nextNameIn(result);
      write("const u32 {} = pack{}({}, {});", pair, suffixOf(result.type), source[lane],
            isLast ? "0.0f" : source[lane + 1]);
      lanes.push_back(fmt::format("u16({})", pair));
      if (!isLast) lanes.push_back(fmt::format("u16({} >> 16)", pair));
    }
  }

  /// Prints what moves elements between lanes, or else gives false. Most of it only renames.
  bool rearranges(Primitive op, const loop::Compute& s) {
    Lanes& result = registers_[s.result.id];
    const Lanes source = s.operands.empty() ? Lanes() : lanesOf(s.operands[0]);
    switch (op) {
      case Primitive::Bitcast:
        if (typeOf(s.result.type) != typeOf(s.operands[0].type)) return false;
        result = source;
        break;
      case Primitive::Splat: result.assign(s.result.lanes, source[0]); break;
      case Primitive::LowHalf: result.assign(source.begin(), source.end() - s.result.lanes); break;
      case Primitive::HighHalf: result.assign(source.begin() + s.result.lanes, source.end()); break;
      case Primitive::All: addLane(s.result, fmt::to_string(fmt::join(source, " & "))); break;
      case Primitive::Insert: insert(s.result, source, s.operands[1], s.operands[2]); break;
      case Primitive::Extract: extract(s.result, source, s.operands[1]); break;
      case Primitive::LaneNumbers:
        while (std::ssize(result) < s.result.lanes)
          result.push_back(fmt::format("i64({})", result.size()));
        break;
      default: return false;
    }
    return true;
  }

  void insert(const loop::Register& result, const Lanes& source, const loop::Register& element,
              const loop::Register& which) {
    if (const std::optional<int64_t> lane = constants_[which.id]) {
      registers_[result.id] = source;
      registers_[result.id][*lane] = lanesOf(element)[0];
      return;
    }
    for (int lane = 0; lane < result.lanes; ++lane) {
      addLane(result, fmt::format("{} == {} ? {} : {}", lanesOf(which)[0], lane,
                                  lanesOf(element)[0], source[lane]));
    }
  }

  void extract(const loop::Register& result, const Lanes& source, const loop::Register& which) {
    if (const std::optional<int64_t> lane = constants_[which.id]) {
      registers_[result.id] = {source[*lane]};
      return;
    }
    std::string choice;
    for (size_t lane = 1; lane < source.size(); ++lane)
      choice += fmt::format("{} == {} ? {} : ", lanesOf(which)[0], lane, source[lane]);
    addLane(result, choice + source[0]);
  }

  /// How many of `lanes` one instruction can move.
  int widthAt(const loop::Address& address, int lanes) const {
    int width = std::max(variant_.alignments[address.pointer] / byteSize(address.element), 1);
    while (lanes % width != 0 || mod(address.offset, width) != 0) width /= 2;
    return width;
  }

  std::string pointerTo(const loop::Address& address) {
    const std::span<const ir::Term> terms = address.offset.terms();
    const bool hasConstant = !terms.empty() && terms.back().factors.empty();
    const Index constant = hasConstant ? terms.back().coefficient : 0;
    std::string text = fmt::format("({}*)p{}", storedTypeOf(address.element), address.pointer);
    for (const Index part : {address.offset - constant, constant}) {
      if (part != 0) text += " + " + text_.valueOf(part);
    }
    return text;
  }

  const Variant& variant_;
  IndexPrinter text_;
  std::vector<Lanes> registers_;
  /// By register, the index that it holds if that is a number.
  std::vector<std::optional<int64_t>> constants_;
  /// By the name of a float, the 16 bits that it was widened from.
  std::unordered_map<std::string, std::pair<DType, std::string>> widened_;
  /// Printed so far. A line of an unrolled loop counts once for each iteration.
  int64_t lines_ = 0, barriers_ = 0;
};

}  // namespace

std::string_view prelude() { return {reinterpret_cast<const char*>(kPrelude), sizeof kPrelude}; }

std::string printKernel(const std::string& name, const Variant& variant,
                        std::span<const Index> symbols) {
  const size_t words = Word::FirstBuffer + variant.program.bufferCount + symbols.size() + 1;
  const std::string launch =
      fmt::format("{}, {}, {}, {}", name, variant.threads, variant.residentBlocks, words);
  const std::string head = variant.clusterBlocks == 1 ? fmt::format("KERNEL({})", launch)
                                                      : fmt::format("CLUSTER_KERNEL({}, {})",
                                                                    launch, variant.clusterBlocks);
  return fmt::format("\n// {}\n{} {{\n{}}}\n", variant.plan, head,
                     KernelPrinter(variant).bodyOf(symbols));
}

}  // namespace onnx2so::codegen::cuda
