"""A process that compiles many models does not grow."""

import ctypes

import pytest

import onnx2so
from tests.end_to_end.support import parse_model


class HeapUse(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("allocated", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    ]


def bytes_in_use():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapUse
    use = mallinfo()
    return use.allocated + use.mapped


def model_numbered(k):
    """No two share their expressions."""
    return parse_model(
        f"""g (float[n{k}, {k + 20}] x, float[{k + 20}, m{k}] w) => (float[?, ?] y) {{
          p = MatMul(x, w)
          y = Softmax(p)
        }}"""
    )


@pytest.mark.parametrize("prepare", [lambda model: model, onnx2so.import_model])
def test_memory_returns_when_a_compilation_ends(prepare):
    kept = onnx2so.import_model(model_numbered(100))
    text, used = str(kept), []
    for k in range(6):
        onnx2so.compile(prepare(model_numbered(k)), "model.so", cpu="native")
        used.append(bytes_in_use())
    assert used[-1] - used[2] < 200_000
    assert str(kept) == text
