"""InferenceSession when it is asked for a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.cuda.support import Tensor, model_with

MODEL = model_with("g (float[n] x) => (y) { y = Neg(x) }")
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE_MB", "0")


def test_buffers_on_the_gpu_are_bound_by_their_addresses(gpu):
    x = np.arange(5, dtype="f")
    given, result = Tensor(gpu, x), Tensor(gpu, 0 * x)
    with onnx2so.InferenceSession(MODEL, providers=[CUDA, CPU]) as session:
        assert session.get_providers() == [CUDA, CPU]
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, [5], given.address)
        binding.bind_output("y", "cuda", 0, np.float32, [5], result.address)
        session.run_with_iobinding(binding)
    assert_array_equal(result.numpy(), -x)


@pytest.mark.usefixtures("gpu")
def test_without_that_gpu_it_warns_and_uses_the_cpu():
    with pytest.warns(UserWarning, match="running on the CPU"):
        session = onnx2so.InferenceSession(MODEL, providers=[(CUDA, {"device_id": "9"}), CPU])
    assert (session.get_providers(), session.run(None, {"x": [2]})) == ([CPU], [-2])
