"""Other libraries of a model, for the feeds that the first one cannot take.

A library has one rank for each input, and most initializers are compiled into it. Its build record
says what the compiler has settled in this way.
"""

import json
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx2so import _runtime
from onnx2so._arrays import KINDS
from onnx2so._compile import compile
from onnx2so._errors import CompileError, CompileWarning, NotConstantError, RunError
from onnx2so._sources import KeptModel

MOST_VARIANTS = 8


class Needs(NamedTuple):
    """How a feed differs from what the library takes."""

    fed: tuple[str, ...] = ()
    ranks: tuple[tuple[str, int], ...] = ()
    independent_dims: bool = False

    def describe(self) -> str:
        options = [f"--feed {name}" for name in self.fed]
        options += [f"--rank {name}={rank}" for name, rank in self.ranks]
        options += ["--independent-dims"] * self.independent_dims
        return f"this feed needs a library compiled with {' '.join(options)}"


NOTHING = Needs()


def may_need_variants(build: Mapping[str, Any]) -> bool:
    return any(map(build.get, ("constant_inputs", "ranked_inputs", "ties_dims")))


def _shape_of(value: Any) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else np.array(value, object).shape)


class Variants:
    def __init__(
        self, first: _runtime.Session, source: Any, load: Callable[[Path], _runtime.Session]
    ) -> None:
        self._build = json.loads(first._manifest())
        self._constants = frozenset(self._build["constant_inputs"])
        self._inputs = {name: (KINDS[kind], shape) for name, kind, _, shape in first._inputs()}
        self._source = source
        self._load = load
        # The fed inputs that decide a rank or an axis, so that each value needs a variant.
        self._bound: set[str] = set()
        self._turn = threading.Lock()
        self.sessions: dict[object, _runtime.Session] = {}

    def needs_of(self, feed: Mapping[str, Any], refusal: RunError | None = None) -> Needs:
        fed = set(self._constants.intersection(feed))
        ranks = []
        for name in self._build["ranked_inputs"]:
            # Any other is a scalar that has an initializer.
            (kind, shape), value = self._inputs.get(name, (None, [])), feed.get(name)
            if kind and kind.is_sequence:
                value = value[0] if isinstance(value, list | tuple) and value else None
            if value is not None and len(_shape_of(value)) != len(shape):
                ranks.append((name, len(_shape_of(value))))
                fed |= {name} - self._inputs.keys()
        if fed or ranks or refusal is None:
            return Needs(tuple(sorted(fed)), tuple(ranks))
        is_tied = self._build["ties_dims"] and "--independent-dims" in str(refusal)
        return Needs(independent_dims=is_tied)

    def close(self) -> None:
        self._constants, self._build["ranked_inputs"] = frozenset(), []
        self.sessions.clear()

    def choose(
        self, needs: Needs, feed: Mapping[str, Any]
    ) -> tuple[_runtime.Session, Mapping[str, Any]]:
        """The session for `feed`, and what is left to feed it."""
        with self._turn:
            while True:
                bound = {name: np.asarray(feed[name]) for name in needs.fed if name in self._bound}
                key = needs, *((x.dtype, x.shape, x.tobytes()) for x in bound.values())
                try:
                    session = self.sessions.pop(key, None) or self._compile(needs, bound)
                    break
                except CompileError as error:
                    causes = set(error.inputs) if isinstance(error, NotConstantError) else set()
                    if not (causes := causes.intersection(needs.fed) - self._bound):
                        raise RunError(f"{needs.describe()}, and that fails: {error}") from error
                    self._bound |= causes
            self.sessions[key] = session
            if len(self.sessions) > MOST_VARIANTS:
                del self.sessions[next(iter(self.sessions))]
        return session, {name: value for name, value in feed.items() if name not in bound}

    def _compile(self, needs: Needs, bound: Mapping[str, Any]) -> _runtime.Session:
        from onnx2so._compiler import OPTIONS

        build, model, data_folder = self._build, self._source, None
        if build["bound_inputs"] or any(not x.startswith("onnx2so.") for x in build["state"]):
            raise RunError(needs.describe())
        if isinstance(model, Path) and not model.exists():
            raise RunError(f"{needs.describe()}, or the model to make one: load(..., model=...)")
        if isinstance(model, KeptModel):
            data_folder = model.data_folder
            model = model.content[:]
        options = {keyword: build[key] for keyword, key, _ in OPTIONS if key in build}
        options.update(cpu="native", state=None, bind=bound)
        options["feed"] = [*build["fed"], *needs.fed]
        options["ranks"] = {**build["ranks"], **dict(needs.ranks)}
        options["independent_dims"] |= needs.independent_dims
        with tempfile.TemporaryDirectory(prefix="onnx2so-") as folder:
            if "precisions" in build:
                choices = options["choices"] = Path(folder, "choices.json")
                choices.write_text(json.dumps({"onnx2so_choices": 1, **build}))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", CompileWarning)
                library = compile(
                    model, Path(folder, "model.so"), data_folder=data_folder, **options
                )
            session = self._load(library)
        if json.loads(session._manifest())["source_blake3"] != build["source_blake3"]:
            raise RunError(f"{needs.describe()}, but the model has changed since this one was made")
        return session
