"""Floats at the ends of their range, and where ONNX leaves room but its oracles agree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from tests.end_to_end.support import parse_model

INFO = np.finfo("f")
ENDS = [0, INFO.smallest_subnormal, 1e-40, INFO.smallest_normal, 1e-20, 1e-4, 0.5, 1, 1.5, 17, 86.5]
ENDS += [87.5, 88.7, 89.4, 95, 103.5, 104.5, 7e4, 1e10, 2e19, INFO.max, np.inf, np.nan]
X = np.array(ENDS + [-end for end in ENDS], "f")
FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in ("Exp", "Log", "Sqrt", "Tanh", "Sinh", "Cosh")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Reciprocal", "Sign")},
    **{
        "A" + name: getattr(np, "arc" + name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "Softplus": lambda x: np.logaddexp(x, 0),
}
EXPONENTS = (0.5, -0.5, -1, -2, -8, 3, 2.5)


def run(nodes, names, x, level=3):
    outputs = ", ".join(f"{kind}[n] {name}" for name, kind in names.items())
    model = parse_model(f"g (float[n] x) => ({outputs}) {{ {nodes} }}")
    return onnx2so.load(onnx2so.compile(model, "model.so", opt_level=level)).run(None, {"x": x})


@pytest.mark.parametrize("level", [0, 3])
def test_each_function_is_right_at_both_ends_of_its_range(level):
    nodes = [f"{name}(x)" for name in FUNCTIONS] + [f"Pow(x, e{k})" for k in range(len(EXPONENTS))]
    constants = [f"e{k} = Constant<value_float = {e:f}>()" for k, e in enumerate(EXPONENTS)]
    text = " ".join(constants + [f"y{k} = {node}" for k, node in enumerate(nodes)])
    found = run(text, {f"y{k}": "float" for k in range(len(nodes))}, X, level)
    with np.errstate(all="ignore"):
        exact = [function(X.astype("d")) for function in FUNCTIONS.values()]
        exact += [np.power(X.astype("d"), np.full(X.shape, exponent)) for exponent in EXPONENTS]
        for node, ours, expected in zip(nodes, found, exact, strict=True):
            assert_allclose(ours, expected.astype("f"), 1e-6, INFO.smallest_subnormal, err_msg=node)


def test_a_fused_attention_keeps_tiny_weights_that_a_logarithm_needs():
    graph = """g (float[4, 1] q, float[1, 2] k, float[2, 2] v) => (float[4, 2] y) {
      s = MatMul(q, k) p = Softmax(s) l = Log(p) y = MatMul(l, v)
    }"""
    feed = {"q": np.ones((4, 1), "f"), "k": np.array([[0, -90]], "f"), "v": np.eye(2, dtype="f")}
    (found,) = onnx2so.load(onnx2so.compile(parse_model(graph), "model.so")).run(None, feed)
    assert_allclose(found, [[0, -90]] * 4, 1e-6, 1e-6)


def test_a_float_that_an_integer_cannot_hold_wraps_as_in_onnxruntime_on_x86():
    x = np.array([-1.5, 300, 70000, 3e9, 1e19, -np.inf, np.nan], "f")
    expected = {
        ("uint8", 2): [255, 44, 112, 0, 0, 0, 0],
        ("int16", 5): [-1, 300, 4464, 0, 0, 0, 0],
        ("int32", 6): [-1, 300, 70000, *[-(2**31)] * 4],
        ("int64", 7): [-1, 300, 70000, 3 * 10**9, *[-(2**63)] * 3],
        ("uint32", 12): [2**32 - 1, 300, 70000, 3 * 10**9, 0, 0, 0],
        ("uint64", 13): [2**64 - 1, 300, 70000, 3 * 10**9, int(x[4]), 2**63, 2**63],
    }
    nodes = " ".join(f"y{code} = Cast<to = {code}>(x)" for _, code in expected)
    found = run(nodes, {f"y{code}": kind for kind, code in expected}, x)
    assert [y.tolist() for y in found] == list(expected.values())


def test_max_pool_passes_over_a_nan():
    graph = """g (float[1, 1, 4] x) => (float[1, 1, 2] y, int64[1, 1, 2] at) {
      y, at = MaxPool<kernel_shape = [2], strides = [2]>(x)
    }"""
    session = onnx2so.load(onnx2so.compile(parse_model(graph), "model.so"))
    peaks, places = session.run(None, {"x": np.array([[[1, np.nan, np.nan, 2]]], "f")})
    assert_array_equal(peaks, [[[1, 2]]])
    assert_array_equal(places, [[[0, 3]]])


@pytest.mark.parametrize(("code", "largest"), [(17, 448), (18, 240), (19, 57344), (20, 57344)])
def test_an_infinity_saturates_in_every_8_bit_float(code, largest):
    graph = f"g (float[2] x) => (float[2] y) {{ s = Cast<to = {code}>(x) y = Cast<to = 1>(s) }}"
    session = onnx2so.load(onnx2so.compile(parse_model(graph, 21), "model.so"))
    assert session.run(None, {"x": np.float32([np.inf, -np.inf])})[0].tolist() == [
        largest,
        -largest,
    ]
