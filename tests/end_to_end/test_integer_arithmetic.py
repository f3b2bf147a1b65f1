"""Means whose sums overflow, and division by zero."""

from fractions import Fraction

import numpy as np
import pytest

import onnx2so
from tests.end_to_end.support import cli, parse_model, write_model


def session_of(graph, level=3):
    return onnx2so.load(onnx2so.compile(parse_model(graph), "model.so", opt_level=level))


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_a_mean_is_exact_whatever_its_sum(dtype, level):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    x = random.integers(info.min, info.max, (40, 37), dtype, endpoint=True)
    x[:2] = [[info.min], [info.max]]
    x[2:22] = random.integers(max(info.min, -50), 50, (20, 37))
    graph = (
        f"g ({dtype}[n, m] x) => ({dtype}[n] y) {{ y = ReduceMean<axes = [1], keepdims = 0>(x) }}"
    )
    (found,) = session_of(graph, level).run(None, {"x": x})
    assert found.tolist() == [int(Fraction(sum(row), len(row))) for row in x.tolist()]


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("operator", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_a_divisor_of_zero_fails_the_run_and_leaves_the_session_usable(dtype, operator, level):
    graph = f"g ({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] y) {{ [share] y = {operator}(a, b) }}"
    session, a, b = session_of(graph, level), np.full(40, 7, dtype), np.full(40, 2, dtype)
    with pytest.raises(onnx2so.RunError, match=f"divided by zero in node 'share' \\({operator}\\)"):
        session.run(None, {"a": a, "b": np.where(np.arange(40) == 21, 0, b)})
    assert session.run(None, {"a": a, "b": b})[0].tolist() == [3 if operator == "Div" else 1] * 40


def test_a_constant_or_a_size_of_zero_is_no_divisor_either():
    constant = "g (int64[n] x) => (int64[n] y) <int64 b = {0}> { [share] y = Div(x, b) }"
    size = "g (int64[n] x) => (int64 y) <int64 a = {6}> { b = Size(x) [share] y = Div(a, b) }"
    for graph, x in ((constant, [1]), (size, [])):
        with pytest.raises(onnx2so.RunError, match="divided by zero") as raised:
            session_of(graph).run(None, {"x": np.array(x, "int64")})
        assert "'share'" in str(raised.value)


def test_the_interpreter_and_ir_text_keep_the_check(tmp_path):
    graph = "g (int32[2] a, int32[2] b) => (int32[2] y) { [share] y = Div(a, b) }"
    feed = {"a": np.array([4, 4], "i"), "b": np.array([2, 0], "i")}
    for name, value in feed.items():
        np.save(name, value)
    done = cli(
        "run", write_model(tmp_path / "m.onnx", graph), "-i", "a=a.npy", "-i", "b=b.npy", status=1
    )
    assert "divided by zero" in done.stderr
    assert "share" in done.stderr
    module = onnx2so.Module.parse(str(onnx2so.import_model(parse_model(graph))))
    with pytest.raises(onnx2so.RunError, match="divided by zero"):
        onnx2so.load(onnx2so.compile(module, "model.so")).run(None, feed)


@pytest.mark.parametrize("are_fed", [False, True])
def test_a_range_may_span_more_than_its_type_holds(are_fed):
    ends = {"a": -(2**63) + 5, "b": 2**63 - 5}
    inputs = "int64 a, int64 b" if are_fed else ""
    constants = "" if are_fed else "".join(f", int64 {k} = {{{v}}}" for k, v in ends.items())
    graph = (
        f"g ({inputs}) => (int64[?] y) <int64 c = {{{2**62}}} {constants}> {{ y = Range(a, b, c) }}"
    )
    (found,) = session_of(graph).run(None, {k: np.array(v) for k, v in ends.items() if are_fed})
    assert found.tolist() == list(range(*ends.values(), 2**62))
