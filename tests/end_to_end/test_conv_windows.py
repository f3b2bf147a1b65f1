"""A convolution's output depends on its whole window, padding included, and on nothing else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import numpy_helper

import onnx2so
from tests.end_to_end.support import oracle, parse_model, report

RANDOM = np.random.default_rng(0)


def conv_model(shape, weights, attributes, tail="y = Identity(c)", are_fed=False):
    filters = f", float{list(weights.shape)} w" if are_fed else ""
    model = parse_model(
        f"""g (float[{shape}] x {filters}) => (float[?, ?, ?, ?] y) {{
          c = Conv<{attributes}>(x, w) {tail}
        }}"""
    )
    if not are_fed:
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def assert_agrees(model, library, feed):
    (expected,) = oracle(model.SerializeToString()).run(None, feed)
    assert_allclose(onnx2so.load(library).run(None, feed)[0], expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("channels", "size", "is_dynamic", "stride", "tail"),
    [
        (32, 61, False, 1, "y = Identity(c)"),
        (64, 30, True, 1, "r = Relu(c) y = Add(r, x)"),
        (256, 10, False, 1, "y = Add(c, x)"),
        (128, 36, False, 2, "y = Identity(c)"),
    ],
)
def test_winograd_keeps_an_outlier_to_its_own_windows(channels, size, is_dynamic, stride, tail):
    weights = RANDOM.uniform(-0.05, 0.05, (channels, channels, 3, 3)).astype("f")
    sides = "h, w" if is_dynamic else f"{size}, {size}"
    attributes = f"pads = [1, 1, 1, 1], strides = [{stride}, {stride}]"
    model = conv_model(f"1, {channels}, {sides}", weights, attributes, tail)
    library = onnx2so.compile(model, "model.so", cpu="portable")
    kernels = report("inspect", library)["kernels"]
    assert any(k["kind"] == "transform" or k["plan"].startswith("Winograd") for k in kernels)
    assert not any(k["declined"] for k in kernels)
    for outlier in (1e6, -3.4e38, np.inf, np.nan):
        x = RANDOM.normal(size=(1, channels, size, size)).astype("f")
        for row, column in ((0, 0), (4, 7), (9, 3), (size - 1, size - 2)):
            x[0, RANDOM.integers(channels), row, column] = outlier
        if np.isnan(outlier) and "Relu" in tail:
            continue  # onnxruntime's Relu may drop a NaN.
        assert_agrees(model, library, {"x": x})


def test_winograd_sees_an_outlier_beside_a_channel_of_another_scale():
    weights = RANDOM.uniform(-0.05, 0.05, (32, 32, 3, 3)).astype("f")
    x = RANDOM.normal(size=(1, 32, 40, 40)).astype("f")
    x[:, 0], weights[:, 0], x[0, 1, 8, 8] = x[:, 0] * 1e6, weights[:, 0] / 1e6, 1e6
    model = conv_model("1, 32, 40, 40", weights, "pads = [1, 1, 1, 1]")
    assert_agrees(model, onnx2so.compile(model, "model.so"), {"x": x})


@pytest.mark.parametrize("are_fed", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 32])
def test_padding_times_an_infinite_weight_is_nan(groups, are_fed):
    weights = RANDOM.uniform(-1, 1, (32, 32 // groups, 3, 3)).astype("f")
    weights[3, 0, 0, 0], weights[5, 0, 2, 1] = np.inf, np.nan
    model = conv_model(
        "1, 32, 20, 20", weights, f"pads = [1, 1, 1, 1], group = {groups}", are_fed=are_fed
    )
    feed = {"x": RANDOM.uniform(1, 2, (1, 32, 20, 20)).astype("f")} | (
        {"w": weights} if are_fed else {}
    )
    library = onnx2so.compile(model, "model.so")
    assert_agrees(model, library, feed)
    assert np.isnan(onnx2so.load(library).run(None, feed)[0][0, 3, 0]).all()


@pytest.mark.parametrize(
    "pool", ["MaxPool<", "LpPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "]
)
def test_an_input_that_falls_short_of_a_pools_window_by_less_than_a_stride(pool):
    body = f"y = {pool}kernel_shape = [4, 3], strides = [2, 3], pads = [1, 0, 1, 0]>(x)"
    model = parse_model(f"g (float[1, 2, h, w] x) => (float[1, 2, m, n] y) {{ {body} }}", 21)
    feed = {"x": np.arange(1, 5, dtype="f").reshape(1, 2, 1, 2)}
    (wanted,) = oracle(model.SerializeToString()).run(None, feed)
    assert wanted.shape == (1, 2, 1, 1)

    fixed = onnx2so.load(onnx2so.compile(model, "fixed.so", shapes={"x": (1, 2, 1, 2)}))
    assert_allclose(fixed.run(None, feed)[0], wanted, rtol=1e-6)
    with pytest.raises(onnx2so.RunError, match="is smaller than the window"):
        onnx2so.load(onnx2so.compile(model, "dynamic.so")).run(None, feed)
