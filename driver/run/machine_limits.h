#pragma once

namespace onnx2so::driver {

/// The most that some threads get done on this machine.
struct MachineLimits {
  /// In float32, with a multiply-add as two.
  double flopsPerSecond;
  /// Read from memory that no cache holds.
  double bytesPerSecond;
};

/// Each figure is the best of several short trials. It takes under a second, and a block of memory
/// that is four times the last cache, from 256 MiB to 1 GiB.
MachineLimits measureLimits(int threads);

/// A fixed amount of arithmetic, of a few milliseconds. Reports store times in units of it.
void runYardstick();

}  // namespace onnx2so::driver
