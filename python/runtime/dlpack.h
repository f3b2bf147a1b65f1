#pragma once

#include <nanobind/ndarray.h>

#include <string>
#include <vector>

namespace onnx2so::python {

/// A tensor that another library has lent through DLPack, for as long as this lives.
using BorrowedTensor = nanobind::ndarray<nanobind::ro>;

BorrowedTensor borrow(nanobind::handle capsule);

/// The element type as NumPy and ml_dtypes spell it. DLPack packs elements of under 8 bits and they
/// do not, so those get another name.
std::string typeNameOf(const BorrowedTensor& tensor);

/// (type name, DLPack's type of device, bits), where the last is a NumPy array of unsigned integers
/// over the same memory. That is how a type that NumPy lacks gets there. It is None for a tensor
/// that is packed.
nanobind::tuple borrowBits(nanobind::handle capsule);

/// A dense tensor at `address` on the GPU numbered `device`, which lends itself through DLPack.
nanobind::ndarray<nanobind::array_api> gpuView(uintptr_t address, const std::vector<size_t>& shape,
                                               uint8_t code, uint8_t bits, int device);

}  // namespace onnx2so::python
