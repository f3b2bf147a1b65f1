"""Loading and running compiled libraries."""

import os
from dataclasses import dataclass

from onnx2so import _runtime
from onnx2so._arrays import ELEMENT_TYPES, KINDS


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model, described as onnxruntime describes it."""

    name: str
    type: str
    """For example "tensor(float)" or "optional(seq(tensor(int64)))"."""
    shape: list[int | str]
    """An open dimension is given by its name, or by its formula in the names of others.

    For a sequence it is the shape of an item.
    """


def _describe(name: str, kind: int, element_type: int, shape: list[int | str]) -> TensorInfo:
    onnx_name, _ = ELEMENT_TYPES[element_type]
    return TensorInfo(name, KINDS[kind].spelling.format(onnx_name), shape)


class Session(_runtime.Session):
    """A loaded library with the threads and the workspace that run it. `load` makes one."""

    def get_inputs(self) -> list[TensorInfo]:
        """The model's inputs, in its order."""
        return [_describe(*tensor) for tensor in self._inputs()]

    def get_outputs(self) -> list[TensorInfo]:
        """The model's outputs, in its order."""
        return [_describe(*tensor) for tensor in self._outputs()]

    def get_state_info(self) -> list[TensorInfo]:
        """The inputs that were compiled as state, which the session keeps from run to run."""
        return [_describe(*tensor) for tensor in self._state()]


def load(
    library: str | os.PathLike[str],
    *,
    threads: int = 0,
    seed: int | None = None,
    device: int = 0,
    stream: int = 0,
) -> Session:
    """Loads a library that onnx2so compiled.

    `threads` work on each run; 0 means one for each physical core that the process may use.
    `seed` is that of the random operators that have none. Without it the system chooses one.
    A library that was compiled for a GPU runs on the one numbered `device`, and on `stream`, which
    is the address of a CUDA stream, or 0 for one of its own.
    A library is native code, so load only those that you trust.
    """
    if threads < 0:
        raise ValueError(f"threads must not be negative, but is {threads}")
    if seed is not None and not 0 <= seed < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, but is {seed}")
    return Session(library, threads, device, stream, seed)
