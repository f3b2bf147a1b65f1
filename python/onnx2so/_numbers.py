"""Giving Python's numbers, and lists of them, the element type of a model's input."""

import math
import numbers
import sys
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2so._errors import RunError


class Family(IntEnum):
    """A type takes the numbers of its own family and of those before it."""

    BOOL = 0
    INT = 1
    FLOAT = 2
    OTHER = 3


def _family_of(dtype: np.dtype[Any]) -> Family:
    """By name, since the types of ml_dtypes have no kind that NumPy knows."""
    return next((family for family in Family if family.name.lower() in dtype.name), Family.OTHER)


def _family_of_objects(objects: NDArray[Any]) -> Family:
    for family, python_type in [(Family.INT, numbers.Integral), (Family.FLOAT, numbers.Real)]:
        if all(isinstance(item, python_type) for item in objects.flat):
            return family
    return Family.OTHER


def _limits_of(dtype: np.dtype[Any]) -> Any:
    """NumPy and ml_dtypes each describe their own types."""
    owner = sys.modules[dtype.type.__module__]
    return owner.finfo(dtype) if _family_of(dtype) == Family.FLOAT else owner.iinfo(dtype)


def _misfit(subject: str, dtype: np.dtype[Any], number: object) -> RunError:
    return RunError(f"{subject} must be {dtype}, which cannot hold {number}")


def _as_integers(subject: str, found: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    limits = _limits_of(dtype)
    for extreme in [int(found.min()), int(found.max())]:
        if not limits.min <= extreme <= limits.max:
            raise _misfit(subject, dtype, extreme if abs(extreme) < 2**128 else "so large a number")
    return found.astype(np.int64 if limits.min < 0 else np.uint64).astype(dtype, order="C")


def _as_floats(subject: str, found: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A number may be rounded. It may not overflow, nor may an infinity or a NaN be lost."""
    try:
        exact = found if found.dtype == np.longdouble else found.astype(np.float64)
    except OverflowError:
        raise _misfit(subject, dtype, "so large a number") from None
    limits = _limits_of(dtype)
    # From here on rounding overflows, which in a type that saturates shows in no other way.
    beyond = float(limits.max) + math.ldexp(float(limits.eps), limits.maxexp - 2)
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype, order="C")
        kept = rounded.astype(exact.dtype)
        is_near = np.isfinite(kept) & (np.abs(exact) <= beyond)
    fits = np.where(np.isnan(exact), np.isnan(kept), is_near | (kept == exact))
    if not fits.all():
        raise _misfit(subject, dtype, exact[~fits][0])
    return rounded


def array_of_numbers(subject: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A dense array of `value`. If `dtype` cannot hold it, a RunError names `subject`."""
    try:
        found = np.asarray(value)
    except ValueError as error:
        raise RunError(f"{subject} is no array of numbers: {error}") from None
    if found.size == 0:
        return np.empty(found.shape, dtype)
    inferred, given, wanted = found.dtype, _family_of(found.dtype), _family_of(dtype)
    # NumPy makes objects of integers beyond 64 bits, and floats of a mix of int64 and uint64.
    if inferred.kind == "O" or (given, wanted) == (Family.FLOAT, Family.INT):
        found = np.asarray(value, object)
        given = _family_of_objects(found)
    if given > wanted:
        raise RunError(f"{subject} must be {dtype}, but is {inferred}")
    if wanted == Family.BOOL:
        return np.asarray(found, order="C")
    return (_as_integers if wanted == Family.INT else _as_floats)(subject, found, dtype)
