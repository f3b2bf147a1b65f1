"""onnxruntime's I/O binding and OrtValue, over `Session.run` and its `out`."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx2so._arrays import ELEMENT_TYPES, dtype_of
from onnx2so._errors import RunError
from onnx2so._runtime import gpu_view
from onnx2so._session import Session

# DLPack's codes for kinds of number.
CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
BFLOAT = 4


class OrtValue:
    """An array in the host's memory."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(array: Any, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        return OrtValue(array)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return OrtValue(np.empty(shape, _dtype(element_type)))

    def numpy(self) -> Any:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def data_type(self) -> str:
        name = next(x for x, dtype in ELEMENT_TYPES.values() if dtype == self._array.dtype.name)
        return f"tensor({name})"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, array: Any) -> None:
        np.copyto(self._array, array, "no")


def _dtype(element_type: Any) -> np.dtype[Any]:
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _view(device_type: str, device: int, element: Any, shape: Sequence[int], address: int) -> Any:
    """A tensor over memory that stays the caller's."""
    dtype = _dtype(element)
    if device_type == "cuda":
        code = BFLOAT if dtype.name == "bfloat16" else CODES[dtype.kind]
        return gpu_view(address, list(shape), code, 8 * dtype.itemsize, device)
    if device_type != "cpu":
        raise ValueError(f"the device must be 'cpu' or 'cuda', not {device_type!r}")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _tensor_in(value: Any) -> Any:
    """For an OrtValue, ours or onnxruntime's, a tensor over its memory."""
    if isinstance(value, OrtValue):
        return value.numpy()
    if type(value).__name__ != "OrtValue":
        return value
    device = value.__dlpack_device__()[1]
    return _view(value.device_name(), device, value.element_type(), value.shape(), value.data_ptr())


def unwrapped(feed: Mapping[str, Any]) -> Mapping[str, Any]:
    for value in feed.values():
        if type(value) is not np.ndarray:
            return {name: _tensor_in(value) for name, value in feed.items()}
    return feed


class IOBinding:
    """Says where a run finds its inputs, and which outputs it gives and where.

    It takes our OrtValues and onnxruntime's. An output with no buffer of yours goes to the host.
    """

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        # None for one that the run is to allocate.
        self._outputs: dict[str, Any] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _view(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("buffer_ptr needs element_type and shape")
        else:
            self._outputs[name] = _view(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._outputs[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run has ended by the time that it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[Any]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        arrays = [value.numpy() for value in self._results]
        if any(hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray) for x in arrays):
            raise RunError("an output is in your buffer on the GPU; copy it from there")
        return [array.copy() for array in arrays]

    def _run(self, session: Session, run_options: object) -> None:
        if not self._outputs:
            raise RunError("no output is bound")
        bound = self._outputs.values()
        out = {name: _tensor_in(x) for name, x in self._outputs.items() if x is not None}
        feed = unwrapped(self._inputs)
        # An output may be bound to the buffer of an input, as a cache's present to its past.
        arrays = [x for x in feed.values() if isinstance(x, np.ndarray)]
        late = {
            name: out.pop(name)
            for name, place in list(out.items())
            if isinstance(place, np.ndarray) and any(np.may_share_memory(place, x) for x in arrays)
        }
        results = session.run(list(self._outputs), feed, run_options, out=out)
        for name, result in zip(self._outputs, results, strict=True):
            if (place := late.get(name)) is not None:
                if (place.shape, place.dtype) != (result.shape, result.dtype):
                    raise RunError(f"output {name!r} is {result.dtype}{list(result.shape)}")
                np.copyto(place, result)
        self._results = [
            given if type(given).__name__ == "OrtValue" else OrtValue(result)
            for given, result in zip(bound, results, strict=True)
        ]
