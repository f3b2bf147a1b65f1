#pragma once

#include <functional>

#include "codegen/loop/program.h"
#include "ir/target/target.h"

namespace onnx2so::codegen::loop {

/// About how many cycles one core takes for all the `tasks` of a program, if it never waits for
/// memory. It counts the statements that the middle iteration of each loop runs, so it sees what a
/// schedule really emitted, such as a gather or a division in an inner loop. Of a branch on data it
/// takes the cheaper side.
double cyclesOf(const Program& program, const ir::Target& target, int64_t tasks, int64_t phases,
                const std::function<int64_t(const ir::Atom&)>& sizeOf);

}  // namespace onnx2so::codegen::loop
