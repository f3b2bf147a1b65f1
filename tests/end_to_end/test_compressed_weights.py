"""`--weights`"""

import numpy as np
import onnx
import pytest

import onnx2so
from tests.end_to_end.schedules import ints, model_of, normal
from tests.end_to_end.support import cli, oracle, report

# The format, the bits that a weight then takes, and the error of rounding Gaussian weights to it.
FORMATS = [("f16", 16, 2.5e-4), ("int8", 8.25, 7e-3), ("int4", 5, 0.1)]
OVERHEAD = 150_000


def errors(model, library, feed):
    found = onnx2so.load(library).run(None, feed)
    wanted = oracle(model.SerializeToString()).run(None, feed)
    return [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, wanted, strict=True)]


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize(("weights", "bits", "error"), FORMATS)
def test_a_matmul(weights, bits, error, level):
    w = normal(1000, 512) * np.logspace(-2, 2, 1000, dtype="f")[:, None]
    model = model_of("g (float[m, 512] x) => (y) { y = Gemm<transB = 1>(x, w) }", w=w)
    library = onnx2so.compile(model, "model.so", weights=weights, cpu="native", opt_level=level)
    assert library.stat().st_size < w.size * max(bits, 9 if level == 0 else 0) / 8 + OVERHEAD
    for rows in (1, 40):
        assert error / 4 < errors(model, library, {"x": normal(rows, 512)})[0] < 1.2 * error


def test_verify_names_the_rounding_that_it_allows_for_and_can_bound_it():
    onnx.save(
        model_of("g (float[4, 512] x) => (y) { y = MatMul(x, w) }", w=normal(512, 64)), "m.onnx"
    )
    cli("m.onnx", "--weights=int4", "--cpu=native")
    assert "compiled with --weights int4, so an error is" in cli("verify", "m.onnx", "m.so").stdout
    assert report("verify", "m.onnx", "m.so", "--max-error=0.2")["over_max_error"] == []
    found = report("verify", "m.onnx", "m.so", "--max-error=0.02", status=1)
    assert (found["passed"], found["over_max_error"]) == (False, ["y"])


@pytest.mark.parametrize(("weights", "bits", "error"), FORMATS)
def test_a_tied_embedding_is_stored_once(weights, bits, error):
    table = normal(4000, 256)
    graph = "g (int64[n] ids) => (x, y) { x = Gather(t, ids)  w = Transpose(t)  y = MatMul(x, w) }"
    model = model_of(graph, t=table)
    library = onnx2so.compile(model, "model.so", weights=weights, cpu="native")
    assert library.stat().st_size < table.size * bits / 8 + OVERHEAD
    assert max(errors(model, library, {"ids": ints(0, 3999, -5, 77)})) < 1.5 * error


@pytest.mark.parametrize(("weights", "error"), [("f16", 3e-4), ("int4", 8e-3)])
def test_filters_keep_eight_bits(weights, error):
    graph = "g (float[1, 48, h, w] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, f) }"
    model = model_of(graph, f=normal(200, 48, 3, 3))
    library = onnx2so.compile(model, "model.so", weights=weights, cpu="native")
    assert error / 4 < errors(model, library, {"x": normal(1, 48, 9, 12)})[0] < error


@pytest.mark.parametrize(
    ("weights", "scale"), [("f16", 1e6), ("f16", 1e-7), ("int8", 1e30), ("int4", 1e30)]
)
def test_weights_that_do_not_fit_stay_as_they_are(weights, scale):
    model = model_of("g (double[m, 128] x) => (y) { c = Cast<to = 1>(x)  p = MatMul(c, w) "
                     "y = Cast<to = 11>(p) }", w=normal(128, 128) * np.float32(scale))  # fmt: skip
    library = onnx2so.compile(model, "model.so", weights=weights, cpu="native")
    assert errors(model, library, {"x": normal(3, 128, dtype="d")})[0] < 1e-6


@pytest.mark.parametrize("weights", ["f16", "int8"])
def test_verify_allows_for_them_and_no_more(weights):
    graph = "g (float[m, 131] x) => (y) { y = MatMul(x, w) }"
    w = normal(131, 200)
    onnx.save(model_of(graph, w=w), "model.onnx")
    cli("model.onnx", f"--weights={weights}")
    cli("verify", "model.onnx", "model.so")
    onnx.save(model_of(graph, w=w * np.float32(1.2)), "model.onnx")
    cli("verify", "model.onnx", "model.so", status=1)


def test_an_unknown_format(model):
    assert "f32, f16, int8 or int4" in cli(model, "--weights=int3", status=2).stderr
