"""Outputs of which only the last position is computed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import onnx2so
from tests.end_to_end.support import cli, oracle, report, write_model

# Each position of `scores` needs only its own of `x`. One of `mixed` needs them all, also through
# an operation that is not narrowed, and `h` is an output as well.
HEAD = """g (float[b, n, 4] x, float[4, 64] w)
    => (float[b, n, 64] scores, float[b, n, 4] mixed, float[b, n, 4] h) <int64 one = {1}> {
  h = Tanh(x)  p = Softmax(h)  [head] scores = MatMul(p, w)
  sums = CumSum(h, one)  t = Transpose<perm = [0, 2, 1]>(x)  gram = MatMul(sums, t)
  weights = Softmax<axis = 1>(gram)  mixed = MatMul(weights, x) }"""


def inputs(length):
    rng = np.random.default_rng(length)
    shapes = {"x": (2, length, 4), "w": (4, 64)}
    return {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}


def test_the_last_position_is_that_of_the_whole_and_costs_no_more():
    model = write_model("m.onnx", HEAD)
    cli(model, "--last-position", "scores", "--last-position", "mixed=1")
    session = onnx2so.load("m.so", threads=1)
    for length in [7, 1]:
        scores, mixed, h = oracle(model).run(None, inputs(length))
        found = session.run(None, inputs(length))
        for value, expected in zip(found, [scores[:, -1:], mixed[:, -1:], h], strict=True):
            assert_allclose(value, expected, atol=1e-5, strict=True)
    with pytest.raises(onnx2so.RunError, match="has no last position, since its axis 1 is empty"):
        session.run(None, inputs(0))

    described = report("inspect", "m.so", "--dim=b=1", "--dim=n=1000")
    assert described["build"]["last_position"] == {"scores": -2, "mixed": 1}
    (head,) = (k for k in described["kernels"] if {"name": "head", "type": "MatMul"} in k["nodes"])
    assert head["flops"] == 2 * 4 * 64


@pytest.mark.parametrize("axis", [0, -1])
def test_along_another_axis(axis):
    model = write_model("m.onnx", HEAD)
    options = {"outputs": ["scores"], "last_position": {"scores": axis}}
    (found,) = onnx2so.load(onnx2so.compile(model, "m.so", **options)).run(None, inputs(3))
    (whole,) = oracle(model).run(["scores"], inputs(3))
    assert_allclose(found, whole.take([-1], axis), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("score", 1, "the output 'score', which the model lacks"),
        ("scores=3", 1, "has rank 3, and so no axis 3"),
        ("scores=last", 2, "--last-position"),
    ],
)
def test_what_has_no_last_position(option, status, message):
    model = write_model("m.onnx", HEAD)
    assert message in cli(model, "--last-position", option, status=status).stderr
