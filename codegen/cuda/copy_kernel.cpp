// A copy by the driver would break the chain of dependent launches, and a graph could not update
// it as freely as a kernel.
//
//     each thread: one unit of 16, 4 or 1 bytes, or the odd bytes after the last whole unit
//
// The kernel of a RowWrite has a thread for each unit of the fresh items, and then of the positions
// that the cache gains. Those of the latter store a zero unless a fresh item lands there.

#include "codegen/cuda/copy_kernel.h"

#include <fmt/format.h>

#include "codegen/cuda/kernel_printer.h"
#include "codegen/cuda/nvrtc.h"
#include "runtime/cuda/code.h"

namespace onnx2so::codegen::cuda {
namespace {

using runtime::cuda::CopyKernel;
using runtime::cuda::RowKernel;

constexpr const char *kName = "copy_bytes", *kRowsName = "write_rows";

std::string copyKernelSource() {
  return fmt::format(R"({prelude}
KERNEL({name}, {threads}, 0, {words}) {{
  const i64 unit = arguments.word[{unit}];
  const i64 offset = (blockIndex() * {threads} + threadIndex()) * unit;
  const i64 left = i64(arguments.word[{bytes}]) - offset;
  u8* const to = (u8*)globalMemory(arguments.word[{to}]) + offset;
  const u8* const from = (u8*)globalMemory(arguments.word[{from}]) + offset;
  AWAIT_INPUTS();
  if (unit == 16 && left >= 16) {{
    store<4>((u32*)to, load<4>((const u32*)from));
  }} else if (unit == 4 && left >= 4) {{
    store<1>((u32*)to, load<1>((const u32*)from));
  }} else {{
    ROLLED for (i64 k = 0; k < unit && k < left; ++k) store<1>(to + k, load<1>(from + k));
  }}
  LEAVE_WAVE();
}}
)",
                     fmt::arg("prelude", prelude()), fmt::arg("name", kName),
                     fmt::arg("threads", CopyKernel::kThreads),
                     fmt::arg("words", +CopyKernel::WordCount), fmt::arg("to", +CopyKernel::To),
                     fmt::arg("from", +CopyKernel::From), fmt::arg("bytes", +CopyKernel::Bytes),
                     fmt::arg("unit", +CopyKernel::Unit));
}

std::string rowKernelSource() {
  return fmt::format(R"(
INLINE void moveUnit(u8* to, const u8* from, i64 unit) {{
  if (unit == 4) store<1>((u32*)to, load<1>((const u32*)from));
  else store<1>(to, load<1>(from));
}}

KERNEL({name}, {threads}, 0, {words}) {{
  const u64* const word = arguments.word + {first};
  u8* const cache = (u8*)globalMemory(word[0]);
  const u8* const fresh = (const u8*)globalMemory(word[1]);
  i64* const record = (i64*)globalMemory(word[3]);
  const i64 before = word[4], after = word[5], rows = word[6], tokens = word[7], item = word[8];
  const bool wraps = word[9] != 0, undoes = word[10] != 0;
  const i64 unit = word[11], offset = (blockIndex() * {threads} + threadIndex()) * unit;
  const i64 within = offset % item, row = offset / item % rows, token = offset / item / rows;
  AWAIT_INPUTS();
  if (token < tokens + (undoes ? 0 : after - before)) {{
    const auto given = load<1>(undoes ? record + row : (const i64*)globalMemory(word[2]) + row);
    if (!undoes && token == 0 && within == 0) store<1>(record + row, given);
    const i64 asked = given.lane[0], start = asked < 0 ? 0 : asked < after ? asked : after;
    i64 position = token < tokens ? start + token : before + token - tokens;
    if (wraps && position >= after) position -= after;
    u8* const place = cache + (position * rows + row) * item + within;
    u8* const saved = (u8*)(record + rows) + offset;
    if (token >= tokens) {{
      const i64 own = position - start + (wraps && position < start ? after : 0);
      ROLLED for (i64 k = 0; k < unit && (own < 0 || own >= tokens); ++k) store<1>(place + k, Vector<u8, 1>{{}});
    }} else if (position < after) {{
      if (position < before) moveUnit(undoes ? place : saved, undoes ? saved : place, unit);
      if (!undoes) moveUnit(place, fresh + offset, unit);
    }}
  }}
  LEAVE_WAVE();
}}
)",
                     fmt::arg("name", kRowsName), fmt::arg("threads", CopyKernel::kThreads),
                     fmt::arg("words", +RowKernel::WordCount),
                     fmt::arg("first", +RowKernel::Cache));
}

}  // namespace

std::vector<Module> compileCopyKernels(std::span<const Chip> chips, int firstFunction) {
  const std::string source = copyKernelSource() + rowKernelSource();
  std::vector<Module> modules;
  for (int chip = 0; chip < std::ssize(chips); ++chip) {
    Module& module = modules.emplace_back(Module{chip, {}, compileSource(source, chips[chip])});
    for (const char* name : {kName, kRowsName}) {
      Function& function = module.functions.emplace_back();
      function.number = firstFunction++;
      function.name = name;
      function.threads = CopyKernel::kThreads;
    }
  }
  return modules;
}

}  // namespace onnx2so::codegen::cuda
