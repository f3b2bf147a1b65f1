"""The files of onnx2so's compiler. Programs import onnx2so, which comes here when it must."""

from pathlib import Path

COMMAND = Path(__file__).with_name("bin") / "onnx2so"
PROVIDER = Path(__file__).with_name("lib") / "libonnx2so_provider.so"
