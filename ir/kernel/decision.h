#pragma once

#include <optional>
#include <string>

namespace onnx2so::ir {

/// Why something does not apply, in words for the user, as in "its channels are not contiguous".
struct Declined {
  std::string reason;
};

/// A result, or the reason why there is none.
template <class Result>
class Decision : public std::optional<Result> {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a function returns either as it is
  Decision(Result result) : std::optional<Result>(std::move(result)) {}
  Decision(Declined declined) : reason_(std::move(declined.reason)) {}
  // NOLINTEND(google-explicit-constructor)

  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

}  // namespace onnx2so::ir
