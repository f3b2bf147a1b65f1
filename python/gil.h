#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace onnx2so::python {

/// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() : thread_(PyEval_SaveThread()) {}
  ~Unlocked() { lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  /// Holds it again for a call that does not throw.
  auto relocked(const auto& call) {
    lock();
    const auto result = call();
    thread_ = PyEval_SaveThread();
    return result;
  }

 private:
  /// When the interpreter exits, it ends a daemon thread that asks for the GIL by unwinding its
  /// stack, which C++ answers with an abort. Such a thread waits for the process to end instead.
  [[gnu::noinline]] void lock() const {
    struct Stay {
      bool isUnwinding = true;
      ~Stay() {
        while (isUnwinding) pause();
      }
    } stay;
    PyEval_RestoreThread(thread_);
    stay.isUnwinding = false;
  }

  PyThreadState* thread_;
};

}  // namespace onnx2so::python
