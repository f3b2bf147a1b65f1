"""The emulated GPU, as the tests drive it."""

import ctypes
import itertools
import os
import re
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import onnx

import onnx2so
from onnx2so_compiler import _wheels
from tests.end_to_end.support import ROOT, cli, parse_model

STAND_INS = ROOT / "build/tests/cuda"
# The environment in which the command line finds neither stand-in, and that in which it finds both.
REAL = {name: value for name, value in os.environ.items() if name != "ONNX2SO_NVRTC"}
if wheel := _wheels.nvrtc():
    REAL["ONNX2SO_NVRTC_WHEEL"] = str(wheel)
EMULATED = REAL | {
    "ONNX2SO_NVRTC": str(STAND_INS / "libnvrtc.so"),
    "LD_LIBRARY_PATH": str(STAND_INS),
}


class Controls(ctypes.Structure):
    """That of emulator/controls.h."""

    _fields_ = tuple(
        (name, c_int64)
        for name in [
            "devices",
            "capability",
            "free_bytes",
            "is_reversed",
            "driver_version",
            "refuses_cubins",
            "refuses_graphs",
            "multiprocessors",
            "faults",
            "kernels_run",
            "kernels_run_early",
            "kernels_run_in_parallel",
            "graphs_made",
            "graphs_run",
            "nodes_updated",
            "pointers_checked",
            "waits",
            "bytes_uploaded",
            "bytes_downloaded",
            "ptx_modules_loaded",
            "live_objects",
        ]
    )


class Gpu:
    """Once this has loaded the stand-in for the driver, libraries in this process find that one."""

    def __init__(self):
        self.driver = ctypes.CDLL(str(STAND_INS / "libcuda.so.1"))
        self.controls = Controls.in_dll(self.driver, "emulatorControls")

    def status_of(self, function, *arguments, device=0):
        self.driver.cuCtxPushCurrent_v2(c_void_p(device + 1))
        status = getattr(self.driver, function)(*arguments)
        self.driver.cuCtxPopCurrent_v2(byref(c_void_p()))
        return status

    def call(self, function, *arguments, device=0):
        assert self.status_of(function, *arguments, device=device) == 0, function

    def counting(self, counter, action):
        """By how much `action` raises a counter of the controls."""
        before = getattr(self.controls, counter)
        action()
        return getattr(self.controls, counter) - before

    def run(self, session, feed):
        """The outputs, which must be the same bits with the threads in either order."""
        self.controls.is_reversed = 1
        backwards = session.run(None, feed)
        self.controls.is_reversed = 0
        forwards = session.run(None, feed)
        np.testing.assert_equal(*([comparable(x) for x in each] for each in (backwards, forwards)))
        return forwards


def comparable(output):
    """NumPy does not know the NaNs of the types that it lacks."""
    is_foreign = isinstance(output, np.ndarray) and output.dtype.type.__module__ == "ml_dtypes"
    return output.view(f"u{output.itemsize}") if is_foreign else output


class Managed(ctypes.Structure):
    """DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


# DLPack's types of device.
CPU, CUDA, CUDA_MANAGED = 1, 2, 13
# DLPack's codes for the element types that NumPy lacks.
NARROW_FLOATS = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


def capsule_of(managed):
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
    new_capsule = prototype(("PyCapsule_New", ctypes.pythonapi))
    return new_capsule(ctypes.addressof(managed), b"dltensor", None)


class Tensor:
    """A copy of an array on the emulated GPU, which lends itself as a PyTorch tensor would."""

    def __init__(self, gpu, array, offset=0, device=0, stream=None, device_type=CUDA):
        """With a `stream` the copy is only queued there."""
        self.gpu, self.array, self.place = gpu, array.copy(order="K"), (device_type, device)
        self.start, self.streams_told = c_uint64(), []
        gpu.call("cuMemAlloc_v2", byref(self.start), c_size_t(offset + array.nbytes), device=device)
        self.address = self.start.value + offset
        self.copy(self.address, self.array.ctypes.data, stream)
        self.shape = np.int64(array.shape)
        self.strides = np.int64(self.array.strides) // array.itemsize
        code = NARROW_FLOATS.get(array.dtype.name) or {"i": 0, "u": 1, "f": 2}[array.dtype.kind]
        layout = (self.shape.ctypes.data, self.strides.ctypes.data, offset)
        self.managed = Managed(
            self.start.value, self.place, array.ndim, code, 8 * array.itemsize, 1, *layout
        )

    def __del__(self):
        self.gpu.call("cuMemFree_v2", self.start)

    def copy(self, to, source, stream=None):
        size = c_size_t(self.array.nbytes)
        self.gpu.call("cuMemcpyAsync", c_uint64(to), c_uint64(source), size, stream)
        if stream is None:
            self.gpu.call("cuStreamSynchronize", None)

    def numpy(self):
        result = np.empty_like(self.array)
        self.copy(result.ctypes.data, self.address)
        return result

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, stream):
        self.streams_told.append(stream)
        return capsule_of(self.managed)


def model_with(graph, opset=20, **weights):
    """A ModelProto from a graph in ONNX's text form, which may use the weights by name."""
    model = parse_model(graph, opset)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    return model


def attention(heads, rows, keys, size, element="float"):
    operands = [("q", rows), ("k", keys), ("v", keys)]
    inputs = "".join(f"{element}[{heads}, {count}, {size}] {name}, " for name, count in operands)
    return model_with(
        f"""g ({inputs} {element}[{rows}, {keys}] mask) => ({element}[{heads}, {rows}, {size}] y) {{
          turned = Transpose<perm = [0, 2, 1]>(k)
          scores = MatMul(q, turned)
          masked = Add(scores, mask)
          weights = Softmax(masked)
          y = MatMul(weights, v)
        }}"""
    )


def plans_of(model, *flags):
    """What the source says of the plan of each tiled variant."""
    onnx.save(model, "planned.onnx")
    cli("planned.onnx", "--target=cuda", *flags, "--emit=cuda", "-o", "planned.cu")
    return re.findall(r"// (.*warps.*)\n\w*KERNEL", Path("planned.cu").read_text())


NUMBERS = itertools.count()


def build(model, **options):
    """A library for the emulated GPU, in the current folder."""
    library = Path(f"gpu{next(NUMBERS)}.so").absolute()
    return onnx2so.compile(model, library, target="cuda", **options)
