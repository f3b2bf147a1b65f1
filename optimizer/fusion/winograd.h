#pragma once

#include <set>

#include "ir/target/target.h"
#include "optimizer/analysis/dataflow.h"

namespace onnx2so::transform {

/// The three nodes of an ir::WinogradForm, if `first` begins them and they are better run as one
/// kernel, in which each block of rows reads all the weights. Otherwise none.
std::set<int> winogradConvFrom(const analysis::Dataflow& flow, int first, const ir::Target& target);

/// Whether `node` is a reduction that only the fallback of a map in blocks needs, to decide on it
/// or to compute it.
bool servesFallback(const analysis::Dataflow& flow, int node);

}  // namespace onnx2so::transform
