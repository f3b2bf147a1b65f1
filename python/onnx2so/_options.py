"""The keywords of `compile`. The compiler's table of options says what they mean."""

from __future__ import annotations

import io
import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

if TYPE_CHECKING:
    from onnx2so import _compiler


class ImportOptions(TypedDict, total=False):
    dims: Mapping[str, int | tuple[int, int]] | None
    shapes: Mapping[str, Sequence[int]] | None
    bind: Mapping[str, Any] | None
    feed: Sequence[str] | None
    ranks: Mapping[str, int] | None
    outputs: Sequence[str] | None
    state: Mapping[str, str] | Literal["auto"] | None
    cache: str
    last_position: str | Mapping[str, int] | None
    independent_dims: bool


class CompileOptions(ImportOptions, total=False):
    name: str | None
    arch: str | None
    external_weights: bool
    target: str
    gpu: Sequence[str]
    precision: str
    weights: str
    max_error: float | None
    data: str | os.PathLike[str] | None
    choices: str | os.PathLike[str] | None
    opt_level: int
    cpu: str
    offload: Sequence[str]
    disable_pass: Sequence[str]


def _plain(value: Any) -> Any:
    """What JSON can hold of a path, a mapping, a collection or a number that is not built in."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else operator.index(value)


def _bind(options: _compiler.CompileOptions, name: str, value: Any) -> Sequence[int] | None:
    """An array keeps its type and shape; Python's numbers take the input's.

    Gives the shape, if that must be told apart from the value.
    """
    is_array = isinstance(value, np.ndarray | np.generic)
    if is_array and value.dtype.type.__module__ == "ml_dtypes":
        # The .npy format has no names for these types. Text holds each of their values exactly.
        options.bind_text(name, ",".join(f"{n:.17g}" for n in value.astype(float).ravel()))
        return tuple(value.shape)
    if is_array:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        options.bind_npy(name, file.getvalue())
    else:
        numbers = np.array(value, dtype=object).ravel()
        options.bind_text(
            name, ",".join(str(int(n) if isinstance(n, bool) else n) for n in numbers)
        )
    return None


def compiler_options(
    keywords: Mapping[str, Any], data_folder: Path | None, *, only_imports: bool = False
) -> _compiler.CompileOptions:
    from onnx2so import _compiler  # Loads LLVM, which running a library does not need.

    known = [name for name, _, imports in _compiler.OPTIONS if imports or not only_imports]
    if unknown := [name for name in keywords if name not in known]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; the options are {known}")
    options = _compiler.CompileOptions()
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.pop("bind", {}).items():
        if (shape := _bind(options, name, value)) is not None:
            given["shapes"] = {**given.get("shapes", {}), name: shape}
    options.set(json.dumps(given, default=_plain, allow_nan=False))
    if data_folder is not None:
        options.set_data_folder(data_folder)
    return options
