"""Element types, and turning whatever a caller feeds into dense arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnx2so._dlpack import gpu_tensor, host_array, is_on_gpu
from onnx2so._errors import LoadError, RunError
from onnx2so._numbers import array_of_numbers
from onnx2so._strings import array_of_strings

# ONNX's number for an element type -> ONNX's name for it, and NumPy's.
ELEMENT_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}


class Kind(NamedTuple):
    spelling: str
    is_sequence: bool
    is_optional: bool


# By the C API's number for what an input or output is.
KINDS = [
    Kind("tensor({})", is_sequence=False, is_optional=False),
    Kind("seq(tensor({}))", is_sequence=True, is_optional=False),
    Kind("optional(tensor({}))", is_sequence=False, is_optional=True),
    Kind("optional(seq(tensor({})))", is_sequence=True, is_optional=True),
]


def dtype_of(element_type: int) -> np.dtype[Any]:
    if element_type not in ELEMENT_TYPES:
        raise LoadError(f"the model uses ONNX element type {element_type}; upgrade onnx2so")
    _, name = ELEMENT_TYPES[element_type]
    if hasattr(np, f"{name}_") or hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        raise LoadError(f"NumPy has no {name}; install ml_dtypes 0.5 or later") from None
    return dtype


def dense_array(subject: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array must have the model's type already; Python's numbers and lists are given it."""
    if dtype.kind == "O":
        return array_of_strings(subject, value)
    if not isinstance(value, np.ndarray | np.generic):
        if not hasattr(value, "__dlpack__"):
            return array_of_numbers(subject, value, dtype)
        value = host_array(subject, value, dtype)
    if not np.can_cast(value.dtype, dtype, "equiv"):
        raise RunError(f"{subject} must be {dtype}, but is {value.dtype}")
    return np.asarray(value, dtype, order="C")


def dense_input(name: str, value: Any, kind: Kind, dtype: np.dtype[Any], stream: int) -> Any:
    """A dense array, a list of those for a sequence, or None for an optional that is absent."""
    if kind == KINDS[0] and dtype.kind != "O" and is_on_gpu(value):
        return gpu_tensor(f"input {name!r}", value, dtype, stream)
    if value is None:
        if kind.is_optional:
            return None
        raise RunError(f"input {name!r} is missing")
    if not kind.is_sequence:
        return dense_array(f"input {name!r}", value, dtype)
    if not isinstance(value, list | tuple):
        raise RunError(f"input {name!r} must be a list of arrays, not {type(value).__name__}")
    return [dense_array(f"item {k} of input {name!r}", x, dtype) for k, x in enumerate(value)]


def dense_inputs(
    feed: Mapping[str, Any], ports: Mapping[str, tuple[int, np.dtype[Any]]], stream: int
) -> list[Any]:
    """A value for each of the model's inputs, whose kinds and types `ports` lists in order."""
    if not isinstance(feed, Mapping):
        raise TypeError(f"input_feed must map names to arrays, but is a {type(feed).__name__}")
    for name in feed:
        if name not in ports:
            raise RunError(f"the model has no input {name!r}; it has {list(ports)}")
    return [
        dense_input(name, feed.get(name), KINDS[kind], dtype, stream)
        for name, (kind, dtype) in ports.items()
    ]


def destination(subject: str, value: Any, dtype: np.dtype[Any], stream: int) -> Any:
    """A tensor on the GPU, or an array over the memory of `value`, for an output to go in."""
    if is_on_gpu(value):
        return gpu_tensor(subject, value, dtype, stream)
    if not isinstance(value, np.ndarray):
        if not hasattr(value, "__dlpack__"):
            raise RunError(f"{subject} must go in an array, not in a {type(value).__name__}")
        value = host_array(subject, value, dtype)
    if value.dtype != dtype:
        raise RunError(f"{subject} must be {dtype}, but its array is {value.dtype}")
    if not (value.flags.c_contiguous and value.flags.writeable):
        raise RunError(f"the array for {subject} must be contiguous and writeable")
    return value


def dense_state(values: Mapping[str, Any], dtypes: Mapping[str, np.dtype[Any]]) -> list[Any]:
    """For each tensor of the state, whose types `dtypes` lists in order, its value or None."""
    if not isinstance(values, Mapping):
        raise TypeError(f"values must map names to arrays, but is a {type(values).__name__}")
    for name in values:
        if name not in dtypes:
            raise RunError(f"the model has no state {name!r}; it has {list(dtypes)}")
    return [
        dense_array(f"state {name!r}", values[name], dtype) if name in values else None
        for name, dtype in dtypes.items()
    ]
