"""What the tools say of a model's sizes and memory is true, and a person can read it."""

import re
from pathlib import Path

import numpy as np
import pytest

import onnx2so
from tests.end_to_end.support import cli, parse_model, report, write_model

QUICK = ["-O1", "--cpu=native"]

# Div truncates, so `frames` needs a long formula to be right for sizes that pools refuse anyway.
FRAMES = """g (float[1, 1, samples] x) => (y, odd)
  <int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4},
   int64[1] five = {5}, int64[1] seven = {7}> {
  strided = MaxPool<kernel_shape = [4], strides = [2]>(x)
  features = MaxPool<kernel_shape = [2]>(strided)
  top = ReduceMax<axes = [2]>(features)
  n = Shape<start = 2>(x)
  spare = Sub(n, four)
  steps = Div(spare, two)
  frames = Add(steps, one)
  y = Expand(top, frames)
  a = Mod(n, five)
  b = Mod(n, seven)
  c = Div(n, seven)
  d = Max(a, b)
  length = Add(c, d)
  odd = Expand(top, length)
}"""

# The square is as large as the data say, and only its sum leaves the model.
FOUND = """g (float[n] x) => (places, twice, total) <int64[1] k = {0}> {
  [find] places = NonZero(x)
  twice = Concat<axis = 1>(places, places)
  row = Cast<to = 1>(places)
  column = Transpose(row)
  square = Mul(row, column)
  sums = CumSum(square, k)
  total = ReduceSum(sums)
}"""


def test_a_formula_is_short_for_the_accepted_sizes_or_else_has_a_name():
    summary = cli(write_model("model.onnx", FRAMES), *QUICK).stdout
    session, found = onnx2so.load("model.so"), report("inspect", "model.so")
    shapes = [[1, 1, "samples // 2 - 1"], [1, 1, "odd_dim2"]]
    assert [output.shape for output in session.get_outputs()] == shapes
    assert [output["shape"] for output in found["outputs"]] == shapes
    assert found["constraints"] == ["samples >= 4"]
    for text in [summary, cli("inspect", "model.so").stdout, Path("model.h").read_text()]:
        assert "f32[1, 1, samples // 2 - 1]" in text
        assert re.search(r"odd_dim2 +follows from samples", text)
    assert "leaves out" not in summary

    formulas = [shapes[0][2], found["output_dims"]["odd_dim2"]["formula"]]
    for samples in range(4, 20):
        outputs = session.run(None, {"x": np.ones((1, 1, samples), "f")})
        assert [y.shape[2] for y in outputs] == [eval(f, {"samples": samples}) for f in formulas]


def test_a_formula_that_is_short_for_large_sizes_is_given_with_the_least():
    graph = re.sub(r"MaxPool<.*>", "Identity", FRAMES)
    summary = cli(write_model("model.onnx", graph), *QUICK).stdout
    assert re.search("y_dim2 +is samples // 2 - 1 for samples >= 4", summary)


def test_sizes_and_memory_that_depend_on_data():
    summary = cli(write_model("model.onnx", FOUND), *QUICK).stdout
    inspection = cli("inspect", "model.so", "--dim=n=500").stdout
    for text in [summary, inspection, Path("model.h").read_text()]:
        assert "i64[1, places_dim1]" in text
        assert re.search(r"twice_dim1 +depends on the data, at node 'find' \(NonZero\)", text)
        assert not re.search(r"#\d", text)
    assert "leaves out tensors whose size depends on data" in summary
    assert re.search("not counted +tensors whose size depends on data", inspection)

    square = 4 * 500 * 500
    session = onnx2so.load("model.so", threads=1)
    session.run(None, {"x": np.zeros(500, "f")})
    assert 0 < session.peak_bytes < square / 10
    session.run(None, {"x": np.ones(500, "f")})
    peak = session.peak_bytes
    session.run(None, {"x": np.ones(2, "f")})
    assert square <= peak == session.peak_bytes < 3 * square
    assert session.peak_gpu_bytes == 0
    session.run(None, {"x": np.ones(520, "f")})
    assert session.peak_bytes > 2**21  # a whole huge page

    found = report("bench", "model.so", "--dim=n=500", "--runs=2", "--threads=1")
    assert found["workspace_bytes"] < square <= found["peak_bytes"] < 3 * square
    assert re.search(r"peak +\d", cli("bench", "model.so", "--runs=2").stdout)


def test_the_workspace_is_given_at_sizes_that_the_model_accepts():
    graph = """g (float[1, 1, samples] x) => (y) <int64[3] shape = {1, 1, 400}> {
      w = ConstantOfShape<value = float[1] {1}>(shape)
      frames = Conv(x, w)
      y = Conv(frames, w) }"""
    assert re.search(
        "workspace .* at samples=800", cli(write_model("m.onnx", graph), *QUICK).stdout
    )
    assert report("inspect", "m.so")["arena"]["dims"] == {"samples": 800}


def test_errors_put_such_sizes_into_words():
    for graph, name, words in [
        (FOUND, "places", r"\[1, <data-dependent>\]"),
        (FRAMES, "odd", r"\[1, 1, <computed from samples>\]"),
    ]:
        wrong = graph[:-1] + f'z = Einsum<equation = "i->i">({name}) }}'
        with pytest.raises(onnx2so.CompileError, match=words):
            onnx2so.import_model(parse_model(wrong), outputs=["z"])
