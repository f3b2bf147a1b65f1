"""`onnx2so verify` on libraries whose products the GPU rounds."""

import numpy as np
import onnx
import pytest

from tests.cuda.support import EMULATED, model_with
from tests.end_to_end.support import cli


@pytest.mark.parametrize(
    ("element", "dtype", "precision", "words"),
    [("float16", "f2", "f32", []), ("float", "f4", "tf32", ["--rtol=2e-2"])],
)
def test_rounded_products_pass_and_wrong_weights_do_not(element, dtype, precision, words):
    graph = f"g ({element}[32, 64] x) => (y) {{ a = MatMul(x, v) b = Tanh(a) y = MatMul(b, w) }}"
    v, w = (np.random.default_rng(0).normal(size=(2, 64, 64)) / 4).astype(dtype)
    onnx.save(model_with(graph, v=v, w=w), "model.onnx")
    onnx.save(model_with(graph, v=v, w=w * w.dtype.type(1.05)), "other.onnx")
    cli("model.onnx", "--target=cuda", f"--precision={precision}", env=EMULATED)
    cli("verify", "model.onnx", "model.so", *words, env=EMULATED)
    assert (
        "differ" in cli("verify", "other.onnx", "model.so", *words, env=EMULATED, status=1).stdout
    )
