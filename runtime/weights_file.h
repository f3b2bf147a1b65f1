// Weights that lie beside their library, in a file that ends with their digest:
//
//     [ weights | 64 hexadecimal digits ]
//
// A library's contexts share one mapping, which goes with the last. So while one lives, the file
// may be replaced or removed.
#pragma once

#include "runtime/onnx2so.h"
#include "runtime/support.h"

namespace onnx2so::runtime {

struct WeightsFile {
  static constexpr int64_t kDigestBytes = 64;

  /// Gives null after a failure, and one of the messages below.
  const char* (*join)(const WeightsFile& file, const char*& message);
  void (*quit)();

  const char* name;
  int64_t weightBytes;
  const char* digest;
  const char *whenMissing, *whenTruncated, *whenForeign;
};

}  // namespace onnx2so::runtime

extern "C" const char* onnx2so_join_weights(const onnx2so::runtime::WeightsFile& file,
                                            const char*& message);
extern "C" void onnx2so_quit_weights();
