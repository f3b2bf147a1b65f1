#pragma once

#include "frontend/importer.h"
#include "frontend/proto/model.h"

namespace onnx2so::frontend {

/// `importModel` for a model that is parsed already.
ir::Module importWhole(Model& model, const ImportOptions& given);

}  // namespace onnx2so::frontend
