#include "driver/tensors/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "driver/own_files.h"
#include "ir/error.h"

// A file is the magic, two bytes of version, the header's length, the header and the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

namespace onnx2so::driver {
namespace {

using ir::DType;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;

constexpr std::pair<DType, std::string_view> kTypeCodes[] = {
    {DType::Bool, "b1"}, {DType::I8, "i1"},  {DType::I16, "i2"}, {DType::I32, "i4"},
    {DType::I64, "i8"},  {DType::U8, "u1"},  {DType::U16, "u2"}, {DType::U32, "u4"},
    {DType::U64, "u8"},  {DType::F16, "f2"}, {DType::F32, "f4"}, {DType::F64, "f8"},
};

[[noreturn]] void damaged() { throw CompileError("the header of the .npy file is damaged"); }

/// The header and the elements.
std::pair<std::string_view, std::string_view> splitFile(std::string_view contents) {
  if (!contents.starts_with(kMagic) || contents.size() < kLengthOffset + 4)
    throw CompileError("not a .npy file");
  const int version = static_cast<unsigned char>(contents[kMagic.size()]);
  if (version < 1 || version > 3)
    throw CompileError(fmt::format("version {} of the .npy format is not supported", version));
  const size_t width = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, contents.data() + kLengthOffset, width);
  contents.remove_prefix(kLengthOffset + width);
  if (length > contents.size()) damaged();
  return {contents.substr(0, length), contents.substr(length)};
}

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// The rest of the header, from the value of `key` on.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t position = header.find(key);
  if (position == std::string_view::npos) damaged();
  header.remove_prefix(position + key.size());
  skip(header, "'\": ");
  return header;
}

DType parseElement(std::string_view descr) {
  descr = descr.substr(0, descr.find_first_of("'\""));
  skip(descr, "<>|=");
  for (const auto& [element, code] : kTypeCodes)
    if (descr == code) return element;
  throw CompileError(fmt::format("NumPy's element type '{}' is not supported", descr));
}

std::vector<int64_t> parseShape(std::string_view text) {
  if (!text.starts_with('(')) damaged();
  std::vector<int64_t> dims;
  for (skip(text, "( "); !text.starts_with(')'); skip(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), dims.emplace_back());
    if (error != std::errc() || dims.back() < 0) damaged();
    text = {end, text.end()};
  }
  return dims;
}

void checkSize(DType element, const std::vector<int64_t>& dims, size_t found) {
  size_t needed = ir::byteSize(element);
  for (const int64_t dim : dims)
    if (__builtin_mul_overflow(needed, dim, &needed)) damaged();
  if (needed != found)
    throw CompileError(fmt::format("the file has {} bytes of elements, but its shape [{}] needs {}",
                                   found, fmt::join(dims, ", "), needed));
}

/// Reorders elements of `width` bytes that are stored with the first axis fastest.
std::vector<std::byte> fromFortranOrder(const std::vector<std::byte>& stored,
                                        const std::vector<int64_t>& dims, size_t width) {
  std::vector<std::byte> bytes(stored.size());
  for (size_t from = 0; from < stored.size() / width; ++from) {
    size_t to = 0;
    size_t rest = from;
    for (const int64_t dim : dims) {
      to = to * dim + rest % dim;
      rest /= dim;
    }
    std::memcpy(&bytes[to * width], &stored[from * width], width);
  }
  return bytes;
}

}  // namespace

ir::Array decodeNpy(std::string_view contents) {
  const auto [header, elements] = splitFile(contents);
  const std::string_view descr = valueOf(header, "descr");
  const DType element = parseElement(descr);
  std::vector<int64_t> dims = parseShape(valueOf(header, "shape"));
  checkSize(element, dims, elements.size());

  const std::span stored = std::as_bytes(std::span(elements));
  std::vector<std::byte> bytes(stored.begin(), stored.end());
  const int width = ir::byteSize(element);
  if (descr.starts_with('>'))
    for (auto at = bytes.begin(); at != bytes.end(); at += width) std::reverse(at, at + width);
  if (valueOf(header, "fortran_order").starts_with("True"))
    bytes = fromFortranOrder(bytes, dims, width);
  return {element, std::move(dims), std::move(bytes)};
}

std::string encodeNpy(const ir::Array& array) {
  const auto* type =
      std::ranges::find(kTypeCodes, array.element(), &std::pair<DType, std::string_view>::first);
  if (type == std::end(kTypeCodes))
    throw CompileError(fmt::format(".npy cannot hold {}; use .pb", ir::nameOf(array.element())));

  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}){}", type->second,
                  fmt::join(array.dims(), ", "), array.dims().size() == 1 ? "," : "", kNpyMark);
  // The elements begin at a multiple of 64 bytes.
  header.append(63 - (kLengthOffset + 2 + header.size()) % 64, ' ');
  header += '\n';
  std::string contents(kMagic);
  contents += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  contents += header;
  contents.append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
  return contents;
}

}  // namespace onnx2so::driver
