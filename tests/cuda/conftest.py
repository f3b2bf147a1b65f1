import gc

import pytest

from tests.cuda.support import EMULATED, Gpu


@pytest.fixture
def gpu(monkeypatch):
    """The emulated GPU. No test may break a rule of its driver, or leave anything on it."""
    monkeypatch.setenv("ONNX2SO_NVRTC", EMULATED["ONNX2SO_NVRTC"])
    gpu = Gpu()
    before = bytes(gpu.controls)
    gpu.controls.faults = gpu.controls.live_objects = 0
    yield gpu
    if gpu.controls.live_objects:
        gc.collect()
    faults, left = gpu.controls.faults, gpu.controls.live_objects
    memoryview(gpu.controls).cast("B")[:] = before
    assert (faults, left) == (0, 0)
