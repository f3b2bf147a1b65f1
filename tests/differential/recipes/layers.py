"""Products, convolutions, pools, resampling, normalisations and recurrent layers."""

from tests.differential.generator import FLOATS, Unsuitable, has_nan, is_static, least, length

SAME = ("SAME_UPPER", "SAME_LOWER")
TRANSFORMS = (
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
EQUATIONS = (
    "ij,jk->ik",
    "bij,bkj->bik",
    "ij,ij->i",
    "bij,jk",
    "...j,j->...",
    "ij,k->kji",
    "bii,bj->bj",
)


def matmul(g):
    x = g.tensor((*FLOATS, "int32", "int64"), range(1, 5))
    batch = [g.pick(dim, 1) for dim in x.shape[g.integer(0, x.rank) : -2]]
    shape = [x.shape[-1]] if g.chance(0.1) else [*batch, x.shape[-1], g.pick(g.dim(), 33, 64)]
    g.add(
        "MatMul", x, g.weights(x.dtype, shape) if x.dtype.kind == "f" else g.fresh(x.dtype, shape)
    )


def gemm(g):
    x, left, right, columns = g.tensor(FLOATS, [2]), g.pick(0, 1), g.pick(0, 1), g.dim()
    weights = g.weights(x.dtype, [x.shape[1 - left], columns][:: -1 if right else 1])
    bias = g.maybe(g.fresh(x.dtype, g.pick([], [columns], [x.shape[left], 1])))
    g.add(
        "Gemm", x, weights, bias, transA=left, transB=right, alpha=g.maybe(0.5), beta=g.maybe(2.0)
    )


def einsum(g):
    """An empty operand stops onnxruntime's process."""
    equation, dtype = g.pick(*EQUATIONS), g.pick(*FLOATS)
    dims = {letter: length(g) for letter in "bijk."}
    terms = equation.replace("...", ".").split("->")[0].split(",")
    operands = [g.weights(dtype, [dims[letter] for letter in term]) for term in terms]
    g.add("Einsum", *operands, equation=equation)


def image(g, dtypes=FLOATS, ranks=(3, 4, 4, 4, 5)):
    """It has channels that are known, and no empty axis but perhaps the batch."""
    return g.tensor(dtypes, ranks, lambda v: is_static(v.shape[1]) and all(map(least, v.shape[1:])))


def window(g, x):
    """The taps of a window that fits `x` once it is padded, and its other attributes."""
    count = x.rank - 2
    taps, dilations = g.integers(1, 3, count), [g.pick(1, 1, 1, 2) for _ in range(count)]
    attributes = {"strides": [g.pick(1, 1, 2, 3) for _ in taps]}
    if g.chance(0.2):
        return taps, attributes | {"auto_pad": g.pick(*SAME)}
    pads = [g.integer(0, tap - 1) for tap in taps * 2]
    for k, dim in enumerate(x.shape[2:]):
        if least(dim) + pads[k] + pads[count + k] < (taps[k] - 1) * dilations[k] + 1:
            raise Unsuitable
    return taps, attributes | {"pads": pads, "dilations": dilations if max(dilations) > 1 else None}


def filters_for(g, x, taps):
    """The shape of the filters of a convolution, and its number of groups."""
    channels = x.shape[1]
    groups = g.pick(1, 1, channels, 2 if channels % 2 == 0 else 1)
    return [groups * g.pick(1, 1, 2, 5, 16), channels // groups, *taps], groups


def conv(g):
    x = image(g)
    taps, attributes = window(g, x)
    shape, groups = filters_for(g, x, taps)
    weights = g.fresh(x.dtype, shape) if g.chance(0.2) else g.weights(x.dtype, shape)
    g.add("Conv", x, weights, g.maybe(g.weights(x.dtype, shape[:1])), group=groups, **attributes)


def deep_conv(g):
    """Large enough for Winograd's method, and perhaps with a pixel that stands out."""
    channels, stride = g.pick(32, 48, 64), g.pick(1, 1, 2)
    x = g.uniform(
        "float32", [1, channels, g.pick(g.dim(), 13), g.pick(16, 23)], -1, 1, constant=False
    )
    for array in x.arrays:
        if array.size > 0 and g.chance():
            array.flat[g.integer(0, array.size - 1)] = g.pick(
                1e6, -3.4e38, float("nan"), float("inf")
            )
    weights = g.uniform("float32", [g.pick(32, 40), channels, 3, 3], -0.1, 0.1, constant=True)
    g.add("Conv", x, weights, pads=[1] * 4, strides=[stride] * 2)


def conv_transpose(g):
    x = image(g, ranks=(3, 4))
    taps, attributes = window(g, x)
    groups = g.pick(1, 1, x.shape[1])
    weights = g.weights(x.dtype, [x.shape[1], g.pick(1, 2, 5), *taps])
    extra = g.maybe([g.integer(0, stride - 1) for stride in attributes["strides"]])
    extra = None if "auto_pad" in attributes else extra
    g.add("ConvTranspose", x, weights, group=groups, output_padding=extra, **attributes)


def pool(g):
    kind = g.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    x = image(g, (*FLOATS, "uint8", "int8") if kind == "MaxPool" else FLOATS)
    if g.chance(0.15):
        g.add("Global" + kind, x)
        return
    if kind == "MaxPool" and has_nan(x):
        raise Unsuitable  # In both oracles, whether it wins depends on where in the window it lies.
    taps, attributes = window(g, x)
    if "auto_pad" in attributes:
        # With longer strides the padding is negative, which each oracle treats in ways of its own.
        attributes["strides"] = [
            min(*pair) for pair in zip(attributes["strides"], taps, strict=True)
        ]
    attributes |= {"count_include_pad": g.pick(0, 1), "p": g.pick(1, 2, 3)}
    rounds_up = int("pads" in attributes and g.chance(0.3))
    outputs = 2 if kind == "MaxPool" and g.chance(0.2) else 1
    g.add(kind, x, outputs=outputs, kernel_shape=taps, ceil_mode=rounds_up, **attributes)


def require_moderate(x, limit=1e30):
    """Whether an infinity under a weight of 0 reaches the result depends on the order of sums."""
    if not all((abs(array.astype("d")) < limit).all() for array in x.arrays):
        raise Unsuitable


def resize(g):
    x, mode = (
        image(g, (*FLOATS, "uint8", "int32"), [4]),
        g.pick("nearest", "linear", "linear", "cubic"),
    )
    if mode != "nearest":
        require_moderate(x)
    scales = sizes = None
    if g.chance() or not is_static(x.shape[0]):
        scales = g.given(
            [1, 1, *(g.pick(0.5, 0.75, 1, 1.5, 2, 2, 3, 0.6, 1.7) for _ in "hw")], "float32"
        )
    else:
        sizes = g.given([*x.shape[:2], *g.integers(1, 9, 2)])
    empty = g.constant([], "float32") if g.graph.opset < 13 else None
    g.add(
        "Resize",
        *(x, empty, scales or empty, sizes),
        mode=mode,
        coordinate_transformation_mode=g.pick(*TRANSFORMS),
        nearest_mode=g.pick(*ROUNDINGS),
        exclude_outside=int(mode == "cubic" and g.chance(0.3)),
        antialias=int(mode != "nearest" and g.chance(0.2)),
    )


def grid_sample(g):
    x = image(g, ("float32",), [4])
    require_moderate(x)
    grid = g.uniform("float32", [x.shape[0], g.dim(), g.dim(), 2], -1.4, 1.4)
    mode = g.pick("linear", "nearest", "cubic")
    mode = "bi" + mode if g.graph.opset < 20 and mode != "nearest" else mode
    padding = g.pick("zeros", "border", "reflection")
    g.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.pick(0, 1))


def channel_norm(g):
    x, kind = image(g), g.pick("Batch", "Instance", "Group", "LRN")
    scale, bias, mean = (g.weights(x.dtype, [x.shape[1]]) for _ in range(3))
    if kind == "Batch":
        g.add("BatchNormalization", x, scale, bias, mean, g.uniform(x.dtype, [x.shape[1]], 0, 2))
    elif kind == "LRN":
        require_moderate(x, 30)  # onnxruntime's running sum carries errors on to later channels.
        g.add(kind, x, size=g.pick(1, 3, 5), alpha=0.1, beta=g.pick(0.75, 0.5))
    else:
        g.add(kind + "Normalization", x, scale, bias, num_groups=g.pick(1, 2, x.shape[1]))


def row_norm(g):
    x, kind = g.tensor(FLOATS, range(1, 5)), g.pick("Layer", "Layer", "RMS", "Lp", "Skip")
    axis = g.axis(x.rank) if g.chance(0.3) else -1
    scale, bias = (g.weights(x.dtype, x.shape[axis:]) for _ in range(2))
    if kind == "Lp":
        g.add("LpNormalization", x, axis=axis, p=g.pick(1, 2))
    elif kind == "Skip":
        g.add(
            "com.microsoft.SkipLayerNormalization",
            x,
            g.fresh(x.dtype, x.shape),
            scale,
            g.maybe(bias),
        )
    else:
        g.add(
            kind + "Normalization", x, scale, g.maybe(bias) if kind == "Layer" else None, axis=axis
        )


def recurrent(g):
    """onnxruntime's gates turn a NaN into a number, and the reference runs few of these layers."""
    x = g.tensor(("float32", "float32", "float16"), [3], lambda v: all(map(least, v.shape)))
    require_moderate(x)
    kind, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, hidden = g.pick("forward", "reverse", "bidirectional"), g.pick(2, 5, 16)
    count = 1 + (direction == "bidirectional")
    weights = [g.weights(x.dtype, [count, gates * hidden, depth]) for depth in (x.shape[2], hidden)]
    bias = g.maybe(g.weights(x.dtype, [count, 2 * gates * hidden]))
    first = g.maybe(g.weights(x.dtype, [count, x.shape[1], hidden]))
    attributes = {
        "hidden_size": hidden,
        "direction": direction,
        "linear_before_reset": g.pick(0, 1),
    }
    g.add(kind, x, *weights, bias, None, first, outputs=2, **attributes)


RECIPES = [
    *[matmul, conv, pool, resize, row_norm] * 3,
    *[gemm, einsum, deep_conv, conv_transpose, grid_sample, channel_norm, recurrent],
]
