"""Runs a library through its C API, since the Python package would have to be built."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ON_HOST, ON_GPU = 0, 2
# By ONNX's numbers.
TYPES = {1: "float32", 6: "int32", 7: "int64", 9: "bool"}
NUMBERS = {name: number for number, name in TYPES.items()}
# The places in onnx2so_api, in pointers from its start.
CREATE, DESTROY, ERROR, PREPARE, RUN = 7, 8, 9, 11, 12


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("kind", c_int32),
        ("memory", c_int32),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("items", c_void_p),
        ("item_count", c_size_t),
    )


# Gives what holds an array's elements, which may be a copy elsewhere, and their address.
Place = Callable[[NDArray[Any]], tuple[Any, int]]


def in_place(array: NDArray[Any]) -> tuple[Any, int]:
    return array, array.ctypes.data


class Library:
    def __init__(self, file: Path, output_count: int) -> None:
        entry = ctypes.CDLL(str(file.absolute())).onnx2so_entry
        entry.restype = POINTER(c_void_p)
        self.api, self.output_count = entry(), output_count
        self.context, message = c_void_p(), c_char_p()
        create = self.function(CREATE, c_int32, c_void_p, c_void_p, c_void_p)
        if create(None, byref(self.context), byref(message)) != 0:
            raise RuntimeError((message.value or b"").decode())

    def close(self) -> None:
        self.function(DESTROY, None, c_void_p)(self.context)

    def function(self, place: int, result: Any, *parameters: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *parameters)(self.api[place])

    def require(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.function(ERROR, c_char_p, c_void_p)(self.context).decode())

    def bind(
        self, arrays: Sequence[NDArray[Any]], memory: int = ON_HOST, place: Place = in_place
    ) -> Callable[[], list[Any]]:
        """A function that runs the model on `arrays`, and gives what holds its outputs."""
        inputs, outputs = (Tensor * len(arrays))(), (Tensor * self.output_count)()
        for tensor in [*inputs, *outputs]:
            tensor.struct_size, tensor.memory = ctypes.sizeof(Tensor), memory
        holders = []
        for tensor, array in zip(inputs, arrays, strict=True):
            tensor.type, tensor.rank = NUMBERS[array.dtype.name], array.ndim
            tensor.shape, tensor.bytes = (c_int64 * array.ndim)(*array.shape), array.nbytes
            holder, tensor.data = place(array)
            holders.append(holder)
        call = (self.context, inputs, len(inputs), outputs, len(outputs))
        signature = (c_int32, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t)
        self.require(self.function(PREPARE, *signature, c_void_p)(*call, None))
        for tensor in outputs:
            holder, tensor.data = place(np.empty(tensor.shape[: tensor.rank], TYPES[tensor.type]))
            holders.append(holder)
        function = self.function(RUN, *signature)

        def run() -> list[Any]:
            self.require(function(*call))
            return holders[len(inputs) :]

        return run
