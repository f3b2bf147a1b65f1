"""`python -m onnx2so` is the command line."""

from onnx2so._compiler import command_line

command_line()
