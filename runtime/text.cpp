#include "runtime/text.h"

namespace onnx2so::runtime {

// Each message would otherwise carry its own copies of these.
[[gnu::noinline]] void Text::put(char character) {
  if (size_ + 1 == sizeof chars_) return;
  chars_[size_++] = character;
  chars_[size_] = '\0';
}

[[gnu::noinline]] void Text::put(const char* string) {
  for (; *string != '\0'; ++string) put(*string);
}

[[gnu::noinline]] void Text::put(int64_t number) {
  if (number < 0) put('-');
  // Digit by digit, since the least int64 has no magnitude.
  const int64_t sign = number < 0 ? -1 : 1;
  if (number / 10 != 0) put(number / 10 * sign);
  put(static_cast<char>('0' + number % 10 * sign));
}

}  // namespace onnx2so::runtime
