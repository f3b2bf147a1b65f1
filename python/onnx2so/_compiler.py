"""The compiler, which is a package of its own. Importing this loads LLVM, so do it on demand."""

from importlib.util import find_spec

from onnx2so._errors import CompileError

if find_spec("onnx2so_compiler") is None:
    raise CompileError(
        "onnx2so.load opens a compiled library, but this needs the compiler, "
        "and only onnx2so-runtime is installed: pip install onnx2so"
    )

from onnx2so_compiler import COMMAND, PROVIDER
from onnx2so_compiler.__main__ import main as command_line
from onnx2so_compiler._compiler import (
    OPTIONS,
    PASSES,
    CompileOptions,
    Module,
    compile,
    compile_cached,
    import_model,
    parse,
)

__all__ = [
    "COMMAND",
    "OPTIONS",
    "PASSES",
    "PROVIDER",
    "CompileOptions",
    "Module",
    "command_line",
    "compile",
    "compile_cached",
    "import_model",
    "parse",
]
