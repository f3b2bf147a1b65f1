#include "runtime/seed.h"

#include "runtime/os.h"

namespace onnx2so::runtime {

Seed::Seed(const Plan& plan, State& state) : state_(state) {
  for (int64_t i = 0; i < plan.state.size; ++i) {
    if (plan.state[i].isSeed) index_ = i;
  }
}

onnx2so_status Seed::initialize(const onnx2so_options& options, const char*& message) {
  if (index_ == kNoState) return ONNX2SO_OK;
  return options.seed != 0 || options.has_seed != 0 ? store(options.seed, message) : draw(message);
}

onnx2so_status Seed::renewAfterFork(Text& error) {
  if (drawnBy_ == kNoProcess || drawnBy_ == os::processId()) return ONNX2SO_OK;
  const char* message = "";
  const onnx2so_status status = draw(message);
  return status == ONNX2SO_OK ? status : error.fail(status, message);
}

onnx2so_status Seed::draw(const char*& message) {
  uint64_t seed = 0;
  if (!os::randomWord(seed)) {
    message = "the system refuses getrandom, and the model draws random numbers; set a seed";
    return ONNX2SO_ERROR_RESOURCE;
  }
  const onnx2so_status status = store(seed, message);
  if (status == ONNX2SO_OK) drawnBy_ = os::processId();
  return status;
}

onnx2so_status Seed::store(uint64_t seed, const char*& message) {
  const onnx2so_tensor tensor{
      .struct_size = sizeof tensor, .type = ONNX2SO_UINT64, .data = &seed, .bytes = sizeof seed};
  Text ignored;
  const onnx2so_status status = state_.set(&index_, {&tensor, 1}, ignored);
  if (status != ONNX2SO_OK) message = "there is no memory for the seed";
  return status;
}

}  // namespace onnx2so::runtime
