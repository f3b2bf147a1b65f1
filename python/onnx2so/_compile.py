"""Importing a model, and compiling it into a library."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx2so._module import Module, handle_of
from onnx2so._options import CompileOptions, ImportOptions, compiler_options
from onnx2so._sources import keep

if TYPE_CHECKING:
    from onnx import ModelProto
    from typing_extensions import Unpack

    Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def source_of_model(model: Source) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise TypeError(
        f"model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}"
    )


def _sources(model: Any) -> dict[str, Any]:
    """By the names of their entries."""
    if isinstance(model, list | tuple):
        if not all(isinstance(file, str | os.PathLike) for file in model):
            raise TypeError("a list of models must hold paths; give others names, in a dict")
        files, model = model, {Path(file).stem: file for file in model}
        if len(model) < len(files):
            raise ValueError("two models have one file name; give them names, in a dict")
    if not isinstance(model, Mapping):
        return {"": handle_of(model) if isinstance(model, Module) else source_of_model(model)}
    if not model:
        raise ValueError("no model is given")
    return {name: source_of_model(source) for name, source in model.items()}


def _data_folder(model: object, folder: str | os.PathLike[str] | None) -> Path | None:
    if folder is not None and isinstance(model, str | os.PathLike | Module):
        raise ValueError("data_folder is only for a model that is bytes or an onnx.ModelProto")
    return None if folder is None else Path(folder).absolute()


def import_model(
    model: Source,
    *,
    data_folder: str | os.PathLike[str] | None = None,
    **options: Unpack[ImportOptions],
) -> Module:
    """The IR of an ONNX model, before any pass. The options are `compile`'s."""
    from onnx2so import _compiler

    given = compiler_options(options, _data_folder(model, data_folder), only_imports=True)
    return Module(_compiler.import_model(source_of_model(model), given))


def compile(
    model: Source | Module | Sequence[str | os.PathLike[str]] | Mapping[str, Source],
    library: str | os.PathLike[str],
    *,
    data_folder: str | os.PathLike[str] | None = None,
    **options: Unpack[CompileOptions],
) -> Path:
    """Compiles a model into `library`, with a C header beside it.

    The model is an ONNX file, its bytes, a ModelProto or a Module. The external data of bytes and
    of a ModelProto lies in `data_folder`. Several models give an entry each: a list of files, which
    name their entries, or a mapping from names to models.

    The options are those of the command line. A string is read as it is there, and None leaves an
    option out. These take other Python values:

        dims={"batch": 1, "seq": (1, 512)}      shapes={"input": (1, 3, 224, 224)}
        ranks={"xs": 2}                         bind={"axes": [1, 2], "mask": array}
        state={"hn": "h0"}                      last_position={"logits": 1}

    `feed`, `outputs`, `gpu`, `offload` and `disable_pass` take lists of names.

    Returns the library's path. Raises ValueError for an option that makes no sense, and
    CompileError for the model or if a file that onnx2so did not write has the header's name. It
    then leaves existing files as they were. The first call loads LLVM, which `load` does not need.
    """
    from onnx2so import _compiler

    path, folder = Path(library), _data_folder(model, data_folder)
    sources = _sources(model)
    may_need_variants = _compiler.compile(sources, path, compiler_options(options, folder))
    if may_need_variants and isinstance(source := sources.get(""), bytes):
        keep(path, source, folder)
    return path
