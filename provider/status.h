#pragma once

#include "driver/error.h"
#include "provider/api.h"

namespace onnx2so::provider {

/// Does `work`, and gives what it throws as onnxruntime takes it.
ort::Status* statusOf(const auto& work) {
  const auto failure = [](int code, const std::string& cause) {
    return ort::kCreateStatus(code, ("onnx2so: " + cause).c_str());
  };
  try {
    work();
    return nullptr;
  } catch (const driver::UsageError& error) {
    return failure(ort::kInvalidArgument, error.what());
  } catch (const CompileError& error) {
    return failure(ort::kFail, driver::describe(error, "subgraph"));
  } catch (const std::exception& error) {
    return failure(ort::kFail, error.what());
  }
}

}  // namespace onnx2so::provider
