"""16-bit floats are computed in 32 bits, and rounded only where the model asks for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from tests.end_to_end.support import cli, parse_model, write_model

X = np.array([[300, -400, 1, 2], [3, 4, 5000, 0.5]], np.float16)
WIDE = X.astype("d")
SQUARES = WIDE * WIDE

# In each, `squares` overflows float16 on its way to `y`, which does not.
DETOURS = {
    "views": ("t = Transpose(squares) u = Transpose(t) y = Sqrt(u)", abs(WIDE)),
    "concat": (
        "c = Concat<axis = 0>(x, squares) a, b = Split<num_outputs = 2>(c) y = Sqrt(b)",
        abs(WIDE),
    ),
    "matmul": (
        "t = Transpose(x) p = MatMul(squares, t) r = ReduceMax(p) y = Div(p, r)",
        SQUARES @ WIDE.T / (SQUARES @ WIDE.T).max(),
    ),
    "running sum": (
        "k = Constant<value_int = 1>() s = CumSum(squares, k) y = Sqrt(s)",
        np.sqrt(SQUARES.cumsum(1)),
    ),
    "sort": (
        "k = Constant<value_ints = [2]>() v, i = TopK(squares, k) y = Sqrt(v)",
        -np.sort(-abs(WIDE))[:, :2],
    ),
    "wider cast": (
        "f = Cast<to = 1>(squares) r = Sqrt(f) y = Cast<to = 10>(r)",
        abs(WIDE),
    ),
    "captured by a branch": (
        """m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m)
        y = If(c) <then_branch = a () => (float16[] r) { r = Sqrt(squares) },
                   else_branch = b () => (float16[] s) { s = Neg(x) }>""",
        abs(WIDE),
    ),
    "constants": (
        """k = Constant<value = float16 {23728}>() big = Mul(k, k) y = Div(squares, big)""",
        SQUARES / 300**2,
    ),
}


def graph_of(nodes, outputs="float16[?, ?] y"):
    return f"g (float16[n, 4] x) => ({outputs}) {{ squares = Mul(x, x) {nodes} }}"


def run(graph, level=3):
    library = onnx2so.compile(parse_model(graph, 18), "model.so", opt_level=level)
    return onnx2so.load(library).run(None, {"x": X})


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("detour", DETOURS)
def test_a_value_between_nodes_may_pass_the_range_of_float16(detour, level):
    nodes, expected = DETOURS[detour]
    assert_allclose(run(graph_of(nodes), level)[0], expected.astype("e"), rtol=1e-3, strict=True)


def test_the_interpreter_keeps_32_bits_too(tmp_path):
    np.save("x.npy", X)
    cli(
        "run",
        write_model(tmp_path / "m.onnx", graph_of("y = Sqrt(squares)")),
        "-i",
        "x=x.npy",
        "-o",
        "out",
    )
    assert_array_equal(np.load("out/output_0.npy"), abs(X), strict=True)


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("cast", ["Cast<to = 10>(squares)", "CastLike(squares, x)"])
def test_an_explicit_cast_rounds(cast, level):
    (found,) = run(graph_of(f"r = {cast} y = Sqrt(r)"), level)
    assert_array_equal(found, np.where(abs(X) < 256, abs(X), np.inf), strict=True)


def test_an_output_is_rounded_but_not_for_the_nodes_that_read_it():
    squares, roots = run(graph_of("y = Sqrt(squares)", "float16[n, 4] squares, float16[n, 4] y"))
    with np.errstate(over="ignore"):
        assert_array_equal(squares, SQUARES.astype("e"), strict=True)
    assert_array_equal(roots, abs(X), strict=True)


def test_a_cache_and_a_table_are_never_widened_as_a_whole():
    graph = """g (int64[n] ids, float16[500, 4] table, float16[p, 4] past)
        => (float16[?, 4] present, float16[?, 4] y) {
      rows = Gather(table, ids)
      fresh = Tanh(rows)
      present = Concat<axis = 0>(past, fresh)
    y = Identity(rows)
    }"""
    text = str(onnx2so.import_model(parse_model(graph)))
    assert "concat f16[" in text
    assert "f32[500, 4]" not in text
    assert "f32[p, 4]" not in text
