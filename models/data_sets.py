"""A model's stored inputs and outputs, in the layout of the ONNX model zoo.

FOLDER/model.onnx
FOLDER/test_data_set_K/input_I.pb, output_I.pb
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Arrays = dict[str, NDArray[Any]]

# The error allowed in a float network's output, as a share of the peak of its row.
TOLERANCE = 3e-4
# Where activations are quantised: the error as a share of the tensor's peak, and the least cosine.
QUANTISED_TOLERANCE = 0.1
QUANTISED_COSINE = 0.995


def data_sets(folder: Path) -> list[Path]:
    return sorted(folder.glob("test_data_set_*"))


def read_tensors(data_set: Path, kind: str) -> Arrays:
    """Reads KIND_0.pb, KIND_1.pb... in numeric order."""
    count = len(list(data_set.glob(f"{kind}_*.pb")))
    protos = [onnx.load_tensor(data_set / f"{kind}_{i}.pb") for i in range(count)]
    return {proto.name: np.array(numpy_helper.to_array(proto), order="C") for proto in protos}


def write_tensors(data_set: Path, kind: str, tensors: Arrays) -> None:
    """Writes KIND_0.pb, KIND_1.pb... in the order of `tensors`."""
    data_set.mkdir(parents=True, exist_ok=True)
    for i, (name, value) in enumerate(tensors.items()):
        onnx.save_tensor(numpy_helper.from_array(value, name), data_set / f"{kind}_{i}.pb")


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest error of an element, as a share of the peak of its row.

    A network accumulates rounding, so an element near zero cannot be held to its own size. Rows
    too short to have a telling peak use the tensor's. The result is infinite if types or shapes
    differ, or if a NaN is involved.
    """
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return np.inf
    if np.array_equal(found, expected):
        return 0.0
    if expected.dtype.kind != "f":
        return np.inf
    long_rows = expected.ndim > 0 and expected.shape[-1] >= 16
    peak = np.abs(expected).max(axis=-1 if long_rows else None, keepdims=True)
    errors = np.abs(found.astype(np.float64) - expected) / np.maximum(peak, np.float64(1e-30))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def error_in_norm(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """|found - expected| / |expected|, in the Euclidean norm."""
    exact = expected.astype(np.float64)
    return float(np.linalg.norm(found - exact) / max(float(np.linalg.norm(exact)), 1e-300))


def agrees_despite_quantisation(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    """One flipped rounding changes every later layer, so two right answers are percents apart."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape) or found.dtype.kind != "f":
        return False
    a, b = found.astype(np.float64), expected.astype(np.float64)
    return bool(
        np.vdot(a, b) >= QUANTISED_COSINE * np.linalg.norm(a) * np.linalg.norm(b)
        and np.abs(a - b).max(initial=0) <= QUANTISED_TOLERANCE * np.abs(b).max(initial=0)
    )
