#include "python/runtime/dlpack.h"

#include <nanobind/stl/string.h>

#include <vector>

namespace onnx2so::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

bool isPacked(nb::dlpack::dtype type) { return type.bits < 8 || type.lanes != 1; }

std::string elementName(nb::dlpack::dtype type) {
  const std::string bits = std::to_string(type.bits);
  switch (static_cast<Code>(type.code)) {
    case Code::Bool: return "bool";
    case Code::Int: return "int" + bits;
    case Code::UInt: return "uint" + bits;
    case Code::Float: return "float" + bits;
    case Code::Bfloat: return "bfloat" + bits;
    case Code::Complex: return "complex" + bits;
    case Code::Float8_E4M3FN: return "float8_e4m3fn";
    case Code::Float8_E4M3FNUZ: return "float8_e4m3fnuz";
    case Code::Float8_E5M2: return "float8_e5m2";
    case Code::Float8_E5M2FNUZ: return "float8_e5m2fnuz";
    case Code::Float8_E8M0FNU: return "float8_e8m0fnu";
    case Code::Float4_E2M1FN: return "float4_e2m1fn";
    default: return "of DLPack's type " + std::to_string(type.code);
  }
}

}  // namespace

BorrowedTensor borrow(nb::handle capsule) {
  return nb::cast<BorrowedTensor>(capsule, /*convert=*/false);
}

std::string typeNameOf(const BorrowedTensor& tensor) {
  return elementName(tensor.dtype()) + (isPacked(tensor.dtype()) ? ", packed" : "");
}

nb::tuple borrowBits(nb::handle capsule) {
  BorrowedTensor tensor = borrow(capsule);
  const std::string name = typeNameOf(tensor);
  if (isPacked(tensor.dtype())) return nb::make_tuple(name, tensor.device_type(), nb::none());
  const std::vector<size_t> shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  const nb::capsule owner(new BorrowedTensor(tensor),
                          [](void* held) noexcept { delete static_cast<BorrowedTensor*>(held); });
  const nb::dlpack::dtype unsignedType{static_cast<uint8_t>(Code::UInt), tensor.dtype().bits, 1};
  return nb::make_tuple(name, tensor.device_type(),
                        nb::ndarray<nb::numpy, nb::ro>(tensor.data(), shape.size(), shape.data(),
                                                       owner, tensor.stride_ptr(), unsignedType));
}

nb::ndarray<nb::array_api> gpuView(uintptr_t address, const std::vector<size_t>& shape,
                                   uint8_t code, uint8_t bits, int device) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(address),
          shape.size(),
          shape.data(),
          nb::none(),
          nullptr,
          {code, bits, 1},
          nb::device::cuda::value,
          device};
}

}  // namespace onnx2so::python
