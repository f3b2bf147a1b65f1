// Whether a library's outputs are a reference's, but for rounding.
//
// An element agrees if it is within a tolerance of its own magnitude, or else within a few times
// the distance that rounding noise moves that very element ("driver/verify/rounding_noise.h"). No
// other element has a say, so a mask's -1e9 or a box's 640 excuses nothing beside it.
//
// Another engine may keep 16-bit floats where the interpreter keeps float32, or quantise to the
// next step. An output that depends on those gets noise that coarse against such a reference, but
// must then also agree with the interpreter under the fine noise.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "driver/run/executor.h"
#include "driver/tensors/compare.h"
#include "driver/verify/rounding.h"

namespace onnx2so::driver {

struct Verdict {
  /// In the order in which one prevails over another, for an output that is compared repeatedly.
  enum class Kind : uint8_t {
    /// The first three show neither that the library is right nor that it is wrong.
    Empty,
    NothingFinite,
    /// Rounding explains the errors, but only because it moves most of the output far.
    IllConditioned,
    Agrees,
    Differs,
  };

  Kind kind = Kind::Empty;
  /// How it differs, if it does.
  Comparison comparison{};
  /// Whether it took noise in quantised activations to judge it.
  bool allowsForQuantisation = false;
};

/// Whether some element is an integer or a finite float.
bool hasFiniteElement(const ir::PortValue& value);

struct Judge {
  /// Null if the model cannot be interpreted. The tolerance then has to guess at the terms.
  const ir::Module* module;
  const ir::Evaluator& evaluator;
  /// A `relative` here sets the noise too, and bounds each error by that share of its tensor's
  /// peak.
  Tolerance tolerance;
  /// A GPU may store in 16 bits all that lies between its products.
  bool isOnGpu;
  /// That of the library.
  Rounding rounding;

  /// A verdict for each output of the last of `runs`, which are the inputs from fresh state on.
  std::vector<Verdict> operator()(std::span<const PortValues> runs, const PortValues& found,
                                  const PortValues& expected, bool isAnotherEngine) const;
};

}  // namespace onnx2so::driver
