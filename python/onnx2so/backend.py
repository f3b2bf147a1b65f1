"""onnx2so behind ONNX's back-end interface. Unlike the rest of the package, this needs `onnx`.

>>> prepared = onnx2so.backend.prepare(onnx.load("model.onnx"))
>>> outputs = prepared.run([x])
"""

import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from onnx2so._arrays import dense_array, dtype_of
from onnx2so._compile import compile
from onnx2so._errors import NotConstantError, RunError
from onnx2so._session import Session, load

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _required_inputs(model: onnx.ModelProto, options: Mapping[str, Any]) -> dict[str, Any]:
    """The type of each input that has neither an initializer nor a value in the options."""
    given = {tensor.name for tensor in model.graph.initializer} | set(options.get("bind") or ())
    return {info.name: info.type for info in model.graph.input if info.name not in given}


def _content_of(kind: Any) -> Any:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _lacks_item_rank(kind: Any) -> bool:
    """Whether it is a sequence or an optional of tensors whose rank is not declared."""
    content = _content_of(kind)
    item = content.sequence_type.elem_type if content.HasField("sequence_type") else content
    return item.HasField("tensor_type") and not item.tensor_type.HasField("shape")


class PreparedModel(base.BackendRep):
    """A model with its compiled library.

    If the model cannot be compiled without the values or the shapes of some inputs, the first run
    gives those, and a later run with other ones compiles it again.
    """

    def __init__(
        self, model: onnx.ModelProto, *, threads: int = 0, seed: int | None = None, **options: Any
    ) -> None:
        self._model = model
        self._threads = threads
        self._seed = seed
        self._options = options
        self._types = _required_inputs(model, options)
        self._tensors = {name for name, kind in self._types.items() if kind.HasField("tensor_type")}
        self._bound: set[str] = set()
        settled = {*(options.get("shapes") or ()), *(options.get("ranks") or ())}
        self._shaped = {
            name for name in self._tensors if not self._types[name].tensor_type.HasField("shape")
        } - settled
        self._ranks = {
            name: 0
            for name, kind in self._types.items()
            if name not in self._tensors | settled and _lacks_item_rank(kind)
        }
        names = options.get("outputs") or [info.name for info in model.graph.output]
        self._outputs = base.namedtupledict("Outputs", names)
        self._turn = threading.Lock()
        self._compiled_for: object = None
        self._session: Session | None = None
        if not self._shaped and not self._ranks:
            self._try_to_compile({})

    @property
    def bound_inputs(self) -> list[str]:
        """The inputs whose values, shapes or ranks are compiled into the library."""
        return [
            name for name in self._types if name in self._bound | self._shaped | set(self._ranks)
        ]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position and by name, for a mapping, a list or a single array."""
        feed = self._feed_of(inputs)
        with self._turn:
            self._learn_ranks(feed)
            while self._session is None or self._compiled_for != self._key_of(feed):
                self._try_to_compile(feed)
            unbound = {name: value for name, value in feed.items() if name not in self._bound}
            return self._outputs(*self._session.run(None, unbound))

    def _feed_of(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._types):
                raise RunError(f"the model takes {list(self._types)}, not {len(values)} inputs")
            inputs = zip(self._types, values, strict=True)
        return dict(inputs)

    def _array(self, feed: Mapping[str, Any], name: str) -> Any:
        if name not in feed:
            raise RunError(f"input {name!r} is missing")
        dtype = dtype_of(self._types[name].tensor_type.elem_type)
        return dense_array(f"input {name!r}", feed[name], dtype)

    def _learn_ranks(self, feed: Mapping[str, Any]) -> None:
        """An input that is empty or absent suits any rank, and leaves it as it was."""
        for name in self._ranks:
            value = feed.get(name)
            if isinstance(value, list | tuple) and _content_of(self._types[name]).HasField(
                "sequence_type"
            ):
                value = value[0] if value else None
            if value is not None:
                self._ranks[name] = np.ndim(value)

    def _key_of(self, feed: Mapping[str, Any]) -> object:
        """What a library for `feed` depends on."""
        shapes = {name: self._array(feed, name).shape for name in self._bound | self._shaped}
        return (
            shapes,
            dict(self._ranks),
            {name: self._array(feed, name).tobytes() for name in self._bound},
        )

    def _try_to_compile(self, feed: Mapping[str, Any]) -> None:
        """Either makes the session, or learns of more inputs that the compiler must be given."""
        # The library never leaves this machine.
        options = {"cpu": "native", **self._options}
        values = {name: self._array(feed, name) for name in self._bound}
        shapes = {name: self._array(feed, name).shape for name in self._shaped - self._bound}
        options["bind"] = {**(options.get("bind") or {}), **values}
        options["shapes"] = {**(options.get("shapes") or {}), **shapes}
        options["ranks"] = {**(options.get("ranks") or {}), **self._ranks}
        try:
            with tempfile.TemporaryDirectory(prefix="onnx2so-") as folder:
                library = compile(self._model, Path(folder, "model.so"), **options)
                self._session = load(library, threads=self._threads, seed=self._seed, zipmap=True)
            self._compiled_for = self._key_of(feed)
        except NotConstantError as error:
            if needed := (self._tensors & set(error.inputs)) - self._bound:
                self._bound |= needed
            elif needed := set(filter(self._has_open_sizes, self._tensors)) - self._shaped:
                self._shaped |= needed
            else:
                raise

    def _has_open_sizes(self, name: str) -> bool:
        dims = self._types[name].tensor_type.shape.dim
        return any(not dim.HasField("dim_value") or dim.dim_value < 0 for dim in dims)


def _describe(name: str, value: Any) -> onnx.ValueInfoProto:
    """A tensor, or a list of tensors as a sequence."""
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, [None] * value[0].ndim)
    array = np.asarray(value)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """The keywords are those of `onnx2so.compile`, and `threads` and `seed`.

        `cpu` defaults to "native", and a ZipMap gives a list of dicts.
        """
        if not cls.supports_device(device):
            raise ValueError(f"the device must be CPU, not {device!r}")
        # ONNX's test runner passes its tolerances along.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return PreparedModel(model, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset of its domain unless `opset_version` names another."""
        names = [name for name in node.input if name]
        feed = dict(inputs if isinstance(inputs, Mapping) else zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_describe(name, value) for name, value in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = {
            "": onnx.defs.onnx_opset_version(),
            "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
        }
        opsets = {**newest, node.domain: kwargs.pop("opset_version", newest.get(node.domain, 1))}
        imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
        return cls.run_model(
            helper.make_model(graph, opset_imports=imports), feed, device, **kwargs
        )


# ONNX's tools take the module itself as the back end.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
