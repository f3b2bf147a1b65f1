"""Quantising, and the operators on quantised tensors."""

import numpy as np

from tests.differential.generator import is_static
from tests.differential.recipes.layers import filters_for, image, window

BYTES = ("uint8", "int8")


def scaling(g, dtype, shape=(), real="float32"):
    """A scale and a zero point."""
    info = np.iinfo(dtype)
    scale = g.uniform(real, shape, 0.01, 0.2, constant=g.chance(0.9))
    return scale, g.uniform(dtype, shape, info.min / 2, info.max / 2, constant=g.chance(0.9))


def small_weights(g, dtype, shape):
    """Of 7 bits, since onnxruntime's sums of pairs saturate on CPUs without VNNI."""
    low = 0 if dtype == "uint8" else -64
    return g.uniform(dtype, shape, low, low + 127, constant=g.chance(0.8))


def round_trip(g, x=None):
    x = x or g.tensor(("float32", "float32", "float16"))
    axis = g.axis(x.rank) if x.rank > 0 and g.graph.opset >= 13 and g.chance(0.3) else None
    dtype = g.pick(*BYTES, *BYTES, "int16", "uint16")
    parameters = scaling(g, dtype, [] if axis is None else [x.shape[axis]], x.dtype)
    quantised = g.add("QuantizeLinear", x, *parameters, axis=axis)
    return g.add("DequantizeLinear", quantised, *parameters, axis=axis)


def dequantised_layer(g):
    """A matmul or a convolution between pairs of Q and DQ, as quantisers write them."""
    x, dtype = round_trip(g, image(g, ("float32",))), g.pick(*BYTES)
    if g.chance():
        taps, attributes = window(g, x)
        shape, attributes["group"] = filters_for(g, x, taps)
        operator, axis = "Conv", 0
    else:
        operator, shape, axis, attributes = "MatMul", [x.shape[-1], g.pick(3, 16, 40)], 1, {}
    parameters = scaling(g, dtype, g.pick([], [shape[axis]]))
    weights = g.add("DequantizeLinear", g.fresh(dtype, shape), *parameters, axis=axis)
    y = g.add(operator, x, weights, **attributes)
    if g.chance():
        round_trip(g, y)


def dynamic(g):
    """Its scale must neither overflow nor vanish."""

    def has_scale(array):
        peak = np.abs(array).max(initial=0)
        return peak == 0 or 1e-30 < peak < 1e30

    x = g.tensor(("float32",), fits=lambda v: all(map(has_scale, v.arrays)))
    g.add("DynamicQuantizeLinear", x, outputs=3)


def product(g):
    x, dtype = g.tensor(BYTES, range(2, 4)), g.pick(*BYTES)
    weights = small_weights(g, dtype, [x.shape[-1], g.pick(g.dim(), 32)])
    left, right = scaling(g, x.dtype), scaling(g, dtype, g.pick([], weights.shape[1:]))
    if g.chance():
        g.add("MatMulInteger", x, weights, g.maybe(left[1]), g.maybe(right[1]))
    else:
        result = g.uniform("float32", [], 0.5, 4), scaling(g, x.dtype)[1]
        g.add("QLinearMatMul", x, *left, weights, *right, *result)


def convolution(g):
    x, dtype = image(g, BYTES, (3, 4)), g.pick(*BYTES)
    taps, attributes = window(g, x)
    shape, attributes["group"] = filters_for(g, x, taps)
    weights, left, right = small_weights(g, dtype, shape), scaling(g, x.dtype), scaling(g, dtype)
    if g.chance():
        g.add("ConvInteger", x, weights, g.maybe(left[1]), g.maybe(right[1]), **attributes)
    else:
        result = g.uniform("float32", [], 0.5, 4), scaling(g, x.dtype)[1]
        bias = g.maybe(g.uniform("int32", shape[:1], -999, 999))
        g.add("QLinearConv", x, *left, weights, *right, *result, bias, **attributes)


def qlinear(g):
    x, kind = g.tensor(BYTES), g.pick("Add", "Mul", "Sigmoid", "LeakyRelu")
    other = [g.partner(x), *scaling(g, x.dtype)] if kind in ("Add", "Mul") else []
    g.add("com.microsoft.QLinear" + kind, x, *scaling(g, x.dtype), *other, *scaling(g, x.dtype))


def blocks_of_bits(g):
    x = g.tensor(
        ("float32", "float16"), range(2, 4), lambda v: is_static(v.shape[-1]) and v.shape[-1]
    )
    bits, block, columns = g.pick(4, 4, 8), g.pick(16, 32), g.pick(1, 5, 32)
    blocks = -(-x.shape[-1] // block)
    packed = g.uniform("uint8", [columns, blocks, block * bits // 8], 0, 256, constant=True)
    scales = g.uniform(x.dtype, [columns, blocks], 0.01, 0.1, constant=True)
    zeros = g.maybe(g.uniform("uint8", [columns, -(-blocks * bits // 8)], 0, 256, constant=True))
    sizes = {"K": x.shape[-1], "N": columns, "bits": bits, "block_size": block}
    g.add("com.microsoft.MatMulNBits", x, packed, scales, zeros, **sizes)


RECIPES = [
    round_trip,
    round_trip,
    dequantised_layer,
    dequantised_layer,
    dynamic,
    product,
    convolution,
    qlinear,
    blocks_of_bits,
]
