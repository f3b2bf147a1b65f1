"""Passes, which map a module to a new one that computes the same.

>>> passes = transform.Sequential([transform.InferType(), transform.FoldConstant(), my_function])
>>> with transform.PassContext(opt_level=3):
...     module = passes(module)

Each pass of the compiler's pipeline is a class here, under its own name.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from onnx2so._module import Module, handle_of


@dataclass(frozen=True)
class PassContext:
    """What passes work under, inside a `with` block of this thread. Blocks may nest."""

    opt_level: int = 3

    def __post_init__(self) -> None:
        if self.opt_level not in range(4):
            raise ValueError(f"the optimisation level must be 0 to 3, not {self.opt_level!r}")

    @staticmethod
    def current() -> PassContext:
        """That of the innermost block, or the default."""
        entered = _entered.get()
        return entered[-1] if entered else PassContext()

    def __enter__(self) -> PassContext:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("onnx2so.PassContext", default=())


class Sequential:
    """Runs passes in order. Any function from a module to a module is a pass."""

    def __init__(self, passes: Iterable[Callable[[Module], Module]]) -> None:
        self._passes = list(passes)
        for each in self._passes:
            if isinstance(each, type):
                raise TypeError(f"{each.__name__} is a class; the pass is {each.__name__}()")
            if not callable(each):
                raise TypeError(f"{each!r} is not a pass")

    def __call__(self, module: Module) -> Module:
        for each in self._passes:
            module = each(module)
            if not isinstance(module, Module):
                raise TypeError(f"the pass {each!r} gave {type(module).__name__}, not a Module")
        return module


class DebugPrint:
    """Prints the module's outline to `sys.stderr`, and changes nothing."""

    def __call__(self, module: Module) -> Module:
        print(module.outline(), end="", file=sys.stderr)
        return module


class _BuiltIn:
    """The compiler's pass that a direct subclass is named after."""

    _name: str
    _backends: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if _BuiltIn in cls.__bases__:
            cls._name = cls.__name__

    def __call__(self, module: Module) -> Module:
        level = PassContext.current().opt_level
        return Module(handle_of(module).after_pass(self._name, level, list(self._backends)))


class FuseOpsByPattern(_BuiltIn):
    """Makes a composite function of each match of a back end's patterns, as of "dnnl"."""

    def __init__(self, backend: str, *others: str) -> None:
        self._backends = (backend, *others)


def __dir__() -> list[str]:
    from onnx2so._compiler import PASSES  # Loads LLVM, which running a library does not need.

    return ["PassContext", "Sequential", *PASSES]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name.startswith("_") or name not in __dir__():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, type(name, (_BuiltIn,), {"__module__": __name__}))
