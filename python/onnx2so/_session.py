"""Loading and running compiled libraries."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, cast

from onnx2so import _runtime
from onnx2so._arrays import ELEMENT_TYPES, KINDS
from onnx2so._errors import RunError
from onnx2so._sources import KeptModel, source_of
from onnx2so._variants import NOTHING, Variants, may_need_variants

# A library takes a map as two inputs.
KEYS, VALUES = ":keys", ":values"


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model, described as onnxruntime describes it."""

    name: str
    type: str
    """Such as "tensor(float)", "optional(seq(tensor(int64)))" or "map(string,tensor(float))"."""
    shape: list[int | str]
    """A dynamic dimension is given by its name, or by its formula in the names of others.

    For a sequence it is the shape of an item.
    """


@dataclass(frozen=True)
class ModelMetadata:
    """What the ONNX file says of itself, under onnxruntime's names."""

    version: int
    description: str
    producer_name: str
    domain: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def _describe(name: str, kind: int, element_type: int, shape: list[int | str]) -> TensorInfo:
    onnx_name, _ = ELEMENT_TYPES[element_type]
    return TensorInfo(name, KINDS[kind].spelling.format(onnx_name), shape)


class Session(_runtime.Session):
    """A loaded library with the threads and the workspace that run it. `load` makes one.

    What `run` takes:

    - An array or a DLPack tensor must have the model's element type. It may have any strides on
      the host, where a C-contiguous one is not copied, and must be contiguous on a GPU. CUDA's
      managed memory counts as the GPU's. Give elements of fewer than 8 bits as NumPy arrays, since
      DLPack packs them.
    - The producer of pinned memory is asked to finish its copies, by DLPack's `dl_device`. If it
      predates that keyword, synchronise before the run.
    - Python's numbers and lists are given the input's type. Floats are rounded, but an integer that
      is out of range, a float for an integer and a float that would overflow raise RunError.
    - Strings are an array or nested lists. `bytes` stand for those bytes, and any other object for
      what `str` makes of it. An array of a numeric type raises RunError.
    - A sequence is a list of arrays, and a map is a dict. An absent optional is None, or left out.

    It gives new arrays, which later runs do not overwrite. Strings are `str`, in which bytes that
    are not UTF-8 are lone surrogates and can be fed again. A run computes every output, whichever
    are named; to leave some out, compile with `outputs`. A run that fails or is stopped leaves the
    state as it was, unless it was only queued on a GPU.

    Calls of `run` from several threads work side by side, each with a workspace of its own. With
    state or a GPU they take turns.
    """

    _zipmap = False
    _zipped: Mapping[str, str] = MappingProxyType({})
    """The type of each output that is given as a list of dicts."""

    def get_inputs(self) -> list[TensorInfo]:
        """The model's inputs, in its order."""
        inputs = {tensor[0]: _describe(*tensor) for tensor in self._inputs()}
        for name in [name.removesuffix(KEYS) for name in inputs if name.endswith(KEYS)]:
            if name + VALUES in inputs:
                key = inputs[name + KEYS].type.removeprefix("tensor(").removesuffix(")")
                value = inputs.pop(name + VALUES).type
                inputs[name + KEYS] = TensorInfo(name, f"map({key},{value})", [])
        return list(inputs.values())

    def get_outputs(self) -> list[TensorInfo]:
        """The model's outputs, in its order."""
        outputs = [_describe(*tensor) for tensor in self._outputs()]
        zipped = self._zipped
        return [TensorInfo(x.name, zipped[x.name], []) if x.name in zipped else x for x in outputs]

    def get_state_info(self) -> list[TensorInfo]:
        """The inputs that were compiled as state, which the session keeps from run to run."""
        return [_describe(*tensor) for tensor in self._state()]

    def get_class_labels(self) -> dict[str, list[int] | list[str]]:
        """For each output that a ZipMap gave in the model, the class of each of its columns."""
        return dict(self.get_manifest().get("classes", {}))

    def get_modelmeta(self) -> ModelMetadata:
        """The model's version, description and `metadata_props`."""
        return ModelMetadata(*self._metadata())

    def get_manifest(self) -> dict[str, Any]:
        """How the library was built, with the digest of its model."""
        return dict(json.loads(self._manifest()))

    @cached_property
    def entries(self) -> Mapping[str, "Session"]:
        """A session for each model of the library, by name. They share threads and state."""
        sessions = [Session(self, entry) for entry in range(self._entry_count())]
        for session in sessions if self._zipmap else ():
            session._zip_outputs()
        return MappingProxyType({s.get_manifest().get("entry", ""): s for s in sessions})

    def select_rows(
        self,
        rows: Sequence["int | tuple[Session, int] | None"],
        lengths: Sequence[int] | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        """Makes the batch of the state these rows: its own, another session's, or empty for None.

        `lengths` says how many positions of its cache are each row's own, and `names` which state
        to change. By default it is all of both.
        """
        sources = [row if isinstance(row, tuple) else (None, row) for row in rows]
        numbers = [row for _, row in sources if row is not None]
        if min([*numbers, *(() if lengths is None else lengths)], default=0) < 0:
            raise ValueError("a row or a length must not be negative")
        chosen = [
            (source, -1 if row is None else int(row), int(length))
            for (source, row), length in zip(
                sources, [-1] * len(sources) if lengths is None else lengths, strict=True
            )
        ]
        indices = self._state_indices
        try:
            self._select_rows(chosen, None if names is None else [indices[name] for name in names])
        except KeyError as error:
            raise RunError(f"the model has no state {error}; it has {list(indices)}") from None

    @cached_property
    def _state_indices(self) -> dict[str, int]:
        return {tensor[0]: index for index, tensor in enumerate(self._state())}

    def close(self) -> None:
        """Frees the library, for all its entries. Runs that are in progress end as usual."""
        self._close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _zip_outputs(self) -> None:
        self._zipmap = True
        for name, labels in self.get_class_labels().items():
            self._zip_output(name, labels)
            key = "string" if str in map(type, labels) else "int64"
            self._zipped = {**self._zipped, name: f"seq(map({key},tensor(float)))"}


class AdaptiveSession(Session):
    """Hands a feed that its library cannot take to a variant of that library."""

    _variants: Variants

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        out: Mapping[str, Any] | None = None,
        wait: bool = True,
        timeout: float | None = None,
    ) -> list[Any]:
        variants = self._variants
        needs = variants.needs_of(input_feed) if variants.sessions else NOTHING
        refusal = None
        if needs == NOTHING:
            try:
                return super().run(
                    output_names, input_feed, run_options, out=out, wait=wait, timeout=timeout
                )
            except RunError as error:
                if (needs := variants.needs_of(input_feed, error)) == NOTHING:
                    raise
                refusal = str(error)
        session, feed = variants.choose(needs, input_feed)
        try:
            return session.run(output_names, feed, run_options, out=out, timeout=timeout)
        except RunError as error:
            if not needs.independent_dims:
                raise
            # Only the first library speaks of dimensions by the model's names.
            raise RunError(f"{refusal}. Such a library refuses them too: {error}") from None

    def cancel(self) -> None:
        super().cancel()
        for session in list(self._variants.sessions.values()):
            session.cancel()

    def release_memory(self) -> None:
        super().release_memory()
        for session in list(self._variants.sessions.values()):
            session.release_memory()

    def close(self) -> None:
        super().close()
        self._variants.close()


def load(
    library: str | os.PathLike[str],
    *,
    threads: int = 0,
    seed: int | None = None,
    device: int = 0,
    stream: int = 0,
    zipmap: bool = False,
    model: str | os.PathLike[str] | KeptModel | None = None,
    max_bytes: int | None = None,
) -> Session:
    """Loads a library that onnx2so compiled.

    `threads` work on each run; 0 means one for each physical core that the process may use, in
    a pool that all such sessions share. A run fails rather than take more memory than `max_bytes`.
    `seed` is that of the random operators that have none. Without it the system chooses one.
    A library that was compiled for a GPU runs on the one numbered `device`, and on `stream`, which
    is the address of a CUDA stream, or 0 for one of its own.
    With `zipmap`, the result of a ZipMap is a list of dicts, as in onnxruntime, and not a matrix.

    `model` is the ONNX file, from which to compile a variant if a feed needs one. The default is
    the model that the library was compiled from, or else the .onnx file of the same name beside it.
    The first such feed takes as long as compiling does, and a session keeps its 8 latest variants.
    A library of several entries has none.

    It loads what the file holds now, and older sessions keep the model that they have. Raises
    LoadError. A library is native code, so load only those that you trust.
    """
    if threads < 0:
        raise ValueError(f"threads must not be negative, but is {threads}")
    if seed is not None and not 0 <= seed < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, but is {seed}")
    if max_bytes is not None and not 0 < max_bytes < 2**63:
        raise ValueError(f"max_bytes must be above 0, but is {max_bytes}")
    session = Session(library, threads, device, stream, seed, max_bytes or 0)
    if zipmap:
        session._zip_outputs()
    if may_need_variants(session.get_manifest()) and session._entry_count() == 1:
        # Only such sessions pay for a `run` that is written in Python.
        session.__class__ = AdaptiveSession
        source = model or source_of(Path(library))
        source = source if isinstance(source, KeptModel) else Path(source).absolute()
        same = partial(
            load,
            threads=threads,
            seed=seed,
            device=device,
            stream=stream,
            zipmap=zipmap,
            max_bytes=max_bytes,
        )
        cast(AdaptiveSession, session)._variants = Variants(session, source, same)
    return session
