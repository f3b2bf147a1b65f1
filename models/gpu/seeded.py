"""Tensors that are made from a seed, so that they need not travel.

The compiler reorders weights, and is not there to do so again. So a model is compiled with each
weight's number in place of its value. The numbers in the library then say which value goes where,
and they rise in such regular steps that they compress to almost nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
# Where a tensor's numbers end, and the standard deviation of its values.
Span = tuple[int, float]

# As float32, the numbers are from 4e19 up, which no real weight is.
FIRST_NUMBER = 0x6000_0000
PIECE = 1 << 20


def values_of(numbers: Words, deviation: Any) -> NDArray[np.float32]:
    """Uniform noise that depends only on the numbers."""
    bits = numbers * np.uint32(0x9E3779B1)
    for shift in (15, 13):
        bits = (bits ^ (bits >> np.uint32(shift))) * np.uint32(0x85EBCA6B)
    unit = (bits >> np.uint32(8)).astype(np.float32) * np.float32(2**-23) - np.float32(1)
    scaled: NDArray[np.float32] = unit * (np.float32(3**0.5) * np.float32(deviation))
    return scaled


def noise(shape: Sequence[int], deviation: float, first: int) -> NDArray[np.float32]:
    numbers = np.arange(first, first + int(np.prod(shape)), dtype=np.uint32)
    return values_of(numbers, deviation).reshape(shape)


def blank(library: bytes, start: int, size: int) -> dict[str, NDArray[Any]]:
    """The parts of a library whose weights, which are `size` bytes from `start`, are numbered."""
    words = np.frombuffer(library, np.uint32, size // 4, start)
    return {
        "head": np.frombuffer(library[:start], np.uint8),
        "steps": np.diff(words, prepend=np.uint32(0)),
        "tail": np.frombuffer(library[start + size :], np.uint8),
    }


def refill(parts: Mapping[str, NDArray[Any]], spans: Sequence[Span]) -> bytes:
    """The library, with values for the numbers."""
    words = np.cumsum(parts["steps"], dtype=np.uint32)
    ends = np.array([end for end, _ in spans], np.uint32)
    deviations = np.array([deviation for _, deviation in spans], np.float32)
    for start in range(0, len(words) if spans else 0, PIECE):
        piece = words[start : start + PIECE]
        is_number = (piece >= FIRST_NUMBER) & (piece < ends[-1])
        numbers = piece[is_number]
        values = values_of(numbers, deviations[np.searchsorted(ends, numbers, side="right")])
        piece[is_number] = values.view(np.uint32)
    return b"".join([parts["head"].data, words.data, parts["tail"].data])
