"""Compile an ONNX model into one self-contained shared library, and run it.

>>> library = onnx2so.compile("model.onnx", "model.so")
>>> session = onnx2so.load(library)
>>> outputs = session.run(None, {"input": x})
"""

from onnx2so import analysis, transform
from onnx2so._compile import compile, import_model
from onnx2so._errors import CompileError, CompileWarning, Error, LoadError, RunError
from onnx2so._generate import generate
from onnx2so._inference_session import InferenceSession, provider_library
from onnx2so._io_binding import IOBinding, OrtValue
from onnx2so._module import Module
from onnx2so._runtime import VERSION
from onnx2so._session import ModelMetadata, Session, TensorInfo, load
from onnx2so._session_options import RunOptions, SessionOptions

__version__ = VERSION

__all__ = [
    "CompileError",
    "CompileWarning",
    "Error",
    "IOBinding",
    "InferenceSession",
    "LoadError",
    "ModelMetadata",
    "Module",
    "OrtValue",
    "RunError",
    "RunOptions",
    "Session",
    "SessionOptions",
    "TensorInfo",
    "analysis",
    "compile",
    "generate",
    "import_model",
    "load",
    "provider_library",
    "transform",
]
