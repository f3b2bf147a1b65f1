"""Operators with many attributes agree with onnxruntime on seeded random draws of them.

Where onnxruntime refuses a node or departs from the specification, a comment says so, and the case
has another oracle. Set ONNX2SO_TEST_SEEDS to try more seeds than CI does.
"""

import math
import os
import platform
from fractions import Fraction

import numpy as np
import pytest

from tests.end_to_end.draws import Constant, Draw, check, onnxruntime, reference, stated

SEEDS = int(os.environ.get("ONNX2SO_TEST_SEEDS", "1"))
NODES = 8
INT64_MAX = 2**63 - 1


def window(draw, rank, auto_pad=True):
    """The attributes of a sliding window of at most 5 elements."""
    taps = draw.ints(1, 3, rank)
    attributes = {"kernel_shape": taps, "strides": draw.ints(1, draw.pick(1, 3), rank)}
    if auto_pad and (mode := draw.pick(None, None, "VALID", "SAME_UPPER", "SAME_LOWER")):
        # Where the stride exceeds the window, onnxruntime's pools fail on a negative pad.
        attributes["strides"] = np.minimum(attributes["strides"], taps).tolist()
        return attributes | {"auto_pad": mode}
    pads = [draw.pick(*range(size)) for size in taps * 2]
    return attributes | {"pads": pads, "dilations": draw.ints(1, draw.pick(1, 2), rank)}


def image(draw, channels, rank):
    return draw.floats(draw.pick(1, 2), channels, *draw.ints(5, [40, 19, 7][rank - 1], rank))


def window_counts(sizes, attributes):
    before, after = np.reshape(attributes["pads"], (2, -1))
    spans = (np.array(attributes["kernel_shape"]) - 1) * attributes["dilations"] + 1
    return ((sizes + before + after - spans) // attributes["strides"] + 1).tolist()


def conv(draw):
    rank, oracle = draw.pick(1, 2, 2, 2, 3), onnxruntime
    group, inputs, outputs = draw.pick(
        (1, draw.width(), draw.width()),
        (1, draw.width(), draw.width()),
        (draw.pick(2, 3), draw.pick(1, 3, 8), draw.pick(1, 3, 16)),
        (draw.width(), 1, draw.pick(1, 2)),
    )
    attributes = window(draw, rank)
    if "auto_pad" in attributes and draw.pick(False, True):
        attributes["strides"] = draw.ints(1, 4, rank)
    if attributes.get("auto_pad", "").startswith("SAME") and draw.pick(False, True):
        # onnxruntime cannot dilate under SAME padding.
        attributes["dilations"], oracle = draw.ints(1, 2, rank), padded_explicitly
    return draw.case(
        "Conv",
        image(draw, inputs * group, rank),
        draw.floats(outputs * group, inputs, *attributes["kernel_shape"]),
        draw.maybe(draw.floats(outputs * group)),
        group=group,
        oracle=oracle,
        **attributes,
    )


def padded_explicitly(model, feed):
    """onnxruntime, after SAME padding is replaced by the pads that ONNX gives for it."""
    node, sizes = model.graph.node[-1], next(iter(feed.values())).shape[2:]
    given = {attribute.name: attribute for attribute in node.attribute}
    taps, strides, dilations = (
        np.array(given[name].ints) for name in ("kernel_shape", "strides", "dilations")
    )
    total = np.maximum(
        (sizes - np.int64(1)) // strides * strides + (taps - 1) * dilations + 1, sizes
    )
    total -= sizes
    before = (total + (given["auto_pad"].s == b"SAME_LOWER")) // 2
    given["auto_pad"].s = b"NOTSET"
    node.attribute.add(name="pads", type=given["strides"].type, ints=[*before, *total - before])
    return onnxruntime(model, feed)


def conv_transpose(draw):
    rank, group = draw.pick(1, 2, 2, 3), draw.pick(1, 1, 2, 3)
    attributes = window(draw, rank)
    inputs, outputs = draw.width(), draw.pick(1, 3, 8, 16)
    x = image(draw, inputs * group, rank)
    if "pads" in attributes:
        attributes["output_padding"] = [draw.pick(*range(step)) for step in attributes["strides"]]
        if draw.pick(False, False, True):
            spans = (np.array(attributes["kernel_shape"]) - 1) * attributes["dilations"] + 1
            full = (np.array(x.shape[2:]) - 1) * attributes["strides"] + spans
            attributes["output_shape"] = (full - draw.ints(0, 3, rank)).tolist()
            del attributes["pads"]
    return draw.case(
        "ConvTranspose",
        x,
        draw.floats(inputs * group, outputs, *attributes["kernel_shape"]),
        draw.maybe(draw.floats(outputs * group)),
        group=group,
        **attributes,
    )


def deform_conv(draw):
    group, offset_group = draw.ints(1, 2, 2)
    attributes = window(draw, 2, auto_pad=False)
    inputs, outputs = 2 * draw.pick(1, 2, 8), draw.width()
    x = draw.floats(draw.pick(1, 2), inputs * group, *draw.ints(5, 10, 2))
    sizes = window_counts(x.shape[2:], attributes)
    taps = offset_group * math.prod(attributes["kernel_shape"])
    return draw.case(
        "DeformConv",
        x,
        draw.floats(outputs * group, inputs, *attributes["kernel_shape"]),
        3 * draw.floats(len(x), 2 * taps, *sizes),
        draw.maybe(draw.floats(outputs * group)),
        draw.maybe(draw.floats(len(x), taps, *sizes)),
        group=group,
        offset_group=offset_group,
        **attributes,
    )


def col2im(draw):
    rank = draw.pick(2, 2, 3)
    attributes, sizes = window(draw, rank, auto_pad=False), draw.ints(5, 9, rank)
    blocks = math.prod(window_counts(sizes, attributes))
    taps = attributes.pop("kernel_shape")
    x = draw.floats(2, draw.pick(1, 3) * math.prod(taps), blocks)
    # In three dimensions, onnxruntime disagrees with ONNX's reference once there are dilations.
    oracle = reference if rank == 3 and max(attributes["dilations"]) > 1 else onnxruntime
    return draw.case("Col2Im", x, sizes, taps, oracle=oracle, **attributes)


def pool(draw):
    rank = draw.pick(1, 2, 2, 3)
    operator, extra = draw.pick(
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2, "storage_order": draw.pick(0, 1)}),
        ("AveragePool", {"count_include_pad": draw.pick(0, 1)}),
        ("LpPool", {"p": draw.pick(1, 2, 3)}),
    )
    x = image(draw, draw.width(), rank)
    return draw.case(operator, x, ceil_mode=draw.pick(0, 1), **window(draw, rank), **extra)


def region_pool(draw):
    """onnxruntime has these only up to opset 21."""
    x, count, scale = image(draw, draw.width(), 2), draw.pick(1, 3, 9), draw.pick(1.0, 0.25)
    corners = draw.floats(count, 2, low=-3, high=12)
    boxes = np.hstack([corners, corners + draw.floats(count, 2, low=0, high=14)]) / scale
    images = draw.random.integers(len(x), size=count)
    height, width = draw.ints(1, 7, 2)
    if draw.pick(False, False, True):
        boxes = np.column_stack([images, boxes]).astype("f")
        return draw.case(
            "MaxRoiPool", x, boxes, pooled_shape=[height, width], spatial_scale=scale, opset=21
        )
    return draw.case(
        "RoiAlign",
        x,
        boxes,
        images,
        coordinate_transformation_mode=draw.pick("half_pixel", "output_half_pixel"),
        mode=draw.pick("avg", "avg", "max"),
        output_height=height,
        output_width=width,
        sampling_ratio=draw.pick(0, 0, 1, 2),
        spatial_scale=scale,
        opset=21,
    )


def grid(draw):
    rank, aligned = draw.pick(2, 2, 3), draw.pick(0, 1)
    x, sizes = image(draw, draw.pick(1, 3, 16), rank), draw.ints(2, 11, rank)
    if draw.pick(False, False, False, True):
        theta = draw.floats(len(x), rank, rank + 1)
        return draw.case("AffineGrid", theta, [len(x), 3, *sizes], align_corners=aligned)
    return draw.case(
        "GridSample",
        x,
        draw.pick(1.2, 5) * draw.floats(len(x), *sizes, rank),
        align_corners=aligned,
        mode=draw.pick(*["nearest", "linear", "cubic"][: 5 - rank]),
        padding_mode=draw.pick("zeros", "border", "reflection"),
    )


def resize_target(draw, x, axes):
    """Scales or sizes for `axes`, and the attributes that go with them."""
    if draw.pick(False, True):
        # These are exact. The reference multiplies in doubles, and so makes 12 of 10 * 1.3.
        return np.float32([draw.pick(0.375, 0.5, 0.75, 1, 1.25, 2, 3) for _ in axes]), None, {}
    policy = draw.pick("stretch", "stretch", "not_larger", "not_smaller")
    sizes = [draw.ints(x.shape[axis] // 3 + 1, 2 * x.shape[axis], 1)[0] for axis in axes]
    return None, sizes, {"keep_aspect_ratio_policy": policy}


def resize_interpolating(draw):
    """The oracle is ONNX's reference. onnxruntime takes only some sets of axes.

    Before ONNX 1.24 the reference aligns corners with a length that is not whole, so that is left
    to `resize_image`."""
    x = draw.floats(draw.pick(3, 4), draw.pick(3, 8, 19), *draw.ints(7, 13, 2))
    axes = draw.pick([2, 3], [2, 3], [3, 2], [3], [1, 2], [1, 2, 3], [0, 1, 2, 3])
    scales, sizes, attributes = resize_target(draw, x, axes)
    stretches = attributes.get("keep_aspect_ratio_policy") == "stretch"
    transform, roi = draw.pick("half_pixel", "asymmetric", *["align_corners"] * stretches), None
    if stretches and draw.pick(False, True):
        transform, attributes["extrapolation_value"] = "tf_crop_and_resize", 7.0
        roi = draw.floats(2 * len(axes), low=-0.2, high=1.2)
    else:
        attributes["antialias"] = draw.pick(0, 0, 1)
    return draw.case(
        "Resize",
        x,
        roi,
        scales,
        sizes,
        axes=axes,
        mode=draw.pick("linear", "cubic"),
        coordinate_transformation_mode=transform,
        cubic_coeff_a=draw.pick(-0.5, -0.75),
        exclude_outside=draw.pick(0, 1) if roi is None else 0,
        oracle=reference,
        **attributes,
    )


def resize_image(draw):
    """The common forms, where onnxruntime follows the specification."""
    x = image(draw, draw.width(), 2)
    transform = draw.pick(
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"
    )
    target = [None, Constant([*x.shape[:2], *draw.ints(1, 30, 2)])]
    if draw.pick(False, True):
        target = [Constant(np.float32([1, 1, draw.pick(0.3, 0.5, 2), draw.pick(0.7, 1, 1.3, 4)]))]
    attributes = {"mode": draw.pick("linear", "cubic"), "coordinate_transformation_mode": transform}
    return draw.case("Resize", x, None, *target, fixed=[0, 1], **attributes)


ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - Fraction(1, 2)),
    "round_prefer_ceil": lambda at: math.floor(at + Fraction(1, 2)),
}
TRANSFORMS = {
    "asymmetric": lambda out, scale, _: out / scale,
    "half_pixel": lambda out, scale, _: (out + Fraction(1, 2)) / scale - Fraction(1, 2),
    "align_corners": lambda out, scale, size: (
        out * (size - 1) / Fraction(math.floor(size * scale) - 1)
    ),
}


def resize_nearest(draw):
    """The oracle is the specification in exact fractions. onnxruntime and ONNX's reference round
    coordinates to floats, and so may pick the other pixel at a tie."""
    x = y = draw.floats(2, draw.width(), *draw.ints(4, 12, 2))
    rounding, transform = draw.pick(*ROUNDINGS), draw.pick(*TRANSFORMS)
    scales = [Fraction(draw.pick(7, 10, 15, 20, 30, 40), draw.pick(10, 10, 9)) for _ in range(2)]
    sizes = [math.floor(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    by_sizes = draw.pick(False, True)
    for axis, scale, length in zip([2, 3], scales, sizes, strict=True):
        size = x.shape[axis]
        scale = Fraction(length, size) if by_sizes else scale
        places = [TRANSFORMS[transform](out, scale, size) for out in range(length)]
        y = y.take([ROUNDINGS[rounding](at) for at in places], axis, mode="clip")
    target = (None, [*x.shape[:2], *sizes]) if by_sizes else (np.float32([1, 1, *scales]), None)
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    return draw.case("Resize", x, None, *target, oracle=stated(y), **attributes)


def slice_(draw):
    axes = draw.axes(4)
    steps = [draw.pick(1, 1, 2, 5, -1, -2) for _ in axes]
    starts = [draw.pick(*range(-7, 8), INT64_MAX, -INT64_MAX) for _ in axes]
    ends = [draw.pick(*range(-7, 8), *[INT64_MAX * np.sign(step)] * 30) for step in steps]
    x = draw.floats(draw.pick(1, 6), draw.width(), draw.pick(2, 7), draw.width())
    return draw.case("Slice", x, starts, ends, Constant(axes), Constant(steps))


def pad(draw):
    axes, mode = draw.axes(4), draw.pick("constant", "edge", "reflect", "wrap")
    x = draw.floats(3, draw.pick(4, 16), draw.pick(3, 5), draw.pick(4, 19))
    pads = draw.ints(-1 if mode == "constant" else 0, draw.pick(2, 7), 2 * len(axes))
    # onnxruntime refuses to reflect further than an axis is long.
    oracle = reference if mode == "reflect" and max(pads) > 2 else onnxruntime
    value = draw.maybe(np.float32(7))
    return draw.case("Pad", x, pads, value, Constant(axes), mode=mode, oracle=oracle)


def gather(draw):
    x = draw.floats(3, draw.pick(3, 16), 4, draw.pick(3, 19))
    operator, axis = draw.pick("Gather", "GatherElements", "GatherND"), draw.pick(-1, 0, 1, 2)
    shape, attributes = draw.ints(1, 9, draw.pick(0, 1, 2)), {"axis": axis}
    if operator == "GatherElements":
        shape = [draw.pick(size, size - 1) for size in x.shape]
        shape[axis] = draw.width()
    if operator == "GatherND":
        attributes = {"batch_dims": draw.pick(0, 1)}
        shape = [3, *shape, draw.pick(1, 2, 3)]
    element = "i8" if operator == "GatherND" else draw.pick("i4", "i8")
    return draw.case(operator, x, draw.random.integers(-3, 3, shape, element), **attributes)


def scatter(draw):
    """Places repeat only under a reduction. Otherwise ONNX does not say which update stays."""
    x = draw.floats(4, draw.pick(3, 16), 5, draw.pick(3, 19))
    kind = draw.pick("none", "none", "add", "mul", "max", "min")

    def places(size, count):
        chosen = draw.random.choice(size, count, replace=kind != "none")
        return chosen - size * draw.random.integers(2, size=count)

    if draw.pick(False, True):
        axis, shape = draw.pick(-1, 0, 1, 2), [draw.pick(size, size - 1) for size in x.shape]
        indices = np.apply_along_axis(
            lambda line: places(x.shape[axis], len(line)), axis, np.empty(shape)
        ).astype(draw.pick("i4", "i8"))
        updates = draw.floats(*shape)
        return draw.case("ScatterElements", x, indices, updates, axis=axis, reduction=kind)
    depth, shape = draw.pick(1, 2, 3, 4), draw.pick([], [3], [2, 2])
    outer = x.shape[:depth]
    positions = places(math.prod(outer), math.prod(shape)) % math.prod(outer)
    indices = np.stack(np.unravel_index(positions, outer), -1) - draw.pick(0, np.array(outer))
    indices, updates = indices.reshape(*shape, depth), draw.floats(*shape, *x.shape[depth:])
    return draw.case("ScatterND", x, indices, updates, reduction=kind)


def reduction(draw):
    x = draw.floats(draw.pick(1, 3), draw.width(), draw.pick(1, 4), draw.width())
    keepdims = draw.pick(0, 1)
    if draw.pick(False, False, False, True):
        attributes = {"axis": draw.axes(4)[0], "select_last_index": draw.pick(0, 1)}
        return draw.case(draw.pick("ArgMax", "ArgMin"), x.round(1), keepdims=keepdims, **attributes)
    kind = draw.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
    if kind in ("Sum", "Max", "Min", "L1") and draw.pick(False, True):
        x = (x * 100).astype(draw.pick("i4", "i8", "f8"))
    return draw.case(f"Reduce{kind}", x, draw.maybe(Constant(draw.axes(4))), keepdims=keepdims)


def running_sum(draw):
    rank = draw.pick(1, 2, 3)
    x = draw.floats(*(draw.pick(1, 3, 70) for _ in range(rank)))
    flags = {"exclusive": draw.pick(0, 1), "reverse": draw.pick(0, 1)}
    return draw.case("CumSum", x, Constant(draw.axes(rank)[0]), **flags)


def einsum(draw):
    """The oracle is NumPy, because onnxruntime refuses ellipses of different ranks."""
    sizes = {letter: draw.pick(1, 2, 3, 5, 17) for letter in "abcXY"}
    batch, terms, inputs = draw.ints(2, 3, draw.pick(0, 0, 1, 2)), [], []
    element = draw.pick("f4", "f4", "f4", "f8", "i8")
    for _ in range(draw.pick(1, 2, 2, 2, 3, 4)):
        term = [draw.pick(*sizes) for _ in range(draw.pick(0, 1, 2, 2, 3, 3))]
        shape, dots = [sizes[letter] for letter in term], draw.pick(*range(len(term) + 1))
        if batch:
            term.insert(dots, "...")
            shape[dots:dots] = [draw.pick(1, size, size) for size in batch[draw.pick(0, 0, 1) :]]
        terms.append("".join(term))
        inputs.append(draw.random.integers(-2, 3, shape).astype(element))
    equation = ", ".join(terms)
    if draw.pick(False, True, True):
        kept = [letter for letter in sizes if letter in equation and draw.pick(False, True, True)]
        equation += " -> " + "".join(draw.random.permutation(kept + ["..."] * bool(batch)))
    expected = np.einsum(equation, *inputs)
    return draw.case("Einsum", *inputs, equation=equation, oracle=stated(expected))


def normalization(draw):
    channels = 2 * draw.pick(1, 3, 8)
    x, axis = image(draw, channels, 2), draw.pick(1, 2, -1)
    scale, bias, row = draw.floats(channels), draw.floats(channels), draw.floats(*x.shape[axis:])
    operator, inputs, attributes = draw.pick(
        ("BatchNormalization", [scale, bias, bias, 1 + scale**2], {}),
        ("InstanceNormalization", [scale, bias], {}),
        ("GroupNormalization", [scale, bias], {"num_groups": draw.pick(1, 2, channels)}),
        ("LayerNormalization", [row, draw.maybe(row)], {"axis": axis}),
        ("RMSNormalization", [row], {"axis": axis, "opset": 23}),
        ("LpNormalization", [], {"axis": axis, "p": draw.pick(1, 2), "opset": 21}),
        ("LRN", [], {"size": draw.pick(1, 3, 5), "alpha": 0.5}),
        (draw.pick("Softmax", "LogSoftmax"), [], {"axis": axis, "opset": draw.pick(11, 22)}),
    )
    return draw.case(operator, x, *inputs, **attributes)


def loss(draw):
    classes, rest = draw.pick(3, 19), draw.ints(2, 5, draw.pick(0, 1, 2))
    labels, ignored = draw.random.integers(classes, size=[6, *rest]), draw.pick(None, 1, -100)
    if ignored is not None:
        labels[:2], labels[2] = ignored, 0
    return draw.case(
        draw.pick("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
        draw.floats(6, classes, *rest),
        labels,
        draw.maybe(draw.floats(classes, low=0.5)),
        ignore_index=ignored,
        reduction=draw.pick("none", "sum", "mean"),
    )


def attention(draw):
    """The oracle is ONNX's reference, which takes every mix of these options."""
    batch, heads, group, length = draw.ints(1, 3, 4)
    size, value_size, keys, past = draw.width(), draw.width(), draw.width(), draw.pick(0, 0, 5)
    shapes = [(heads * group, length, size), (heads, keys, size), (heads, keys, value_size)]
    inputs = [draw.floats(batch, *shape) for shape in shapes]
    attributes = {
        "is_causal": draw.pick(0, 1),
        "scale": draw.maybe(0.5),
        "softcap": draw.maybe(2.0),
    }
    if draw.pick(False, True):
        inputs = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in inputs]
        attributes |= {"q_num_heads": heads * group, "kv_num_heads": heads}
    outer = draw.pick([], [batch, 1], [batch, heads * group])
    mask = draw.floats(*outer, length, past + keys)
    mask[..., 0] = 1
    inputs.append(draw.pick(None, mask, mask if attributes["is_causal"] else mask > 0))
    if past:
        inputs += [
            draw.floats(batch, heads, past, size),
            draw.floats(batch, heads, past, value_size),
        ]
    outputs = 3 if past else 1
    return draw.case(
        "Attention", *inputs, outputs=outputs, opset=24, oracle=reference, **attributes
    )


def stateful(draw):
    """The oracle is ONNX's reference, because these are newer than onnxruntime."""
    batch, heads, group, length = draw.ints(1, 3, 4)
    size, common = draw.pick(2, 16), {"outputs": 2, "opset": 27, "oracle": reference}
    if draw.pick(False, True):
        taps = draw.pick(1, 2, 4)
        return draw.case(
            "CausalConvWithState",
            draw.floats(batch, size, length),
            draw.floats(size, 1, taps),
            draw.maybe(draw.floats(size)),
            draw.maybe(draw.floats(batch, size, taps - 1)),
            activation=draw.pick("none", "silu"),
            **common,
        )
    rule = draw.pick("linear", "gated", "delta", "gated_delta")
    return draw.case(
        "LinearAttention",
        draw.floats(batch, length, heads * group * size),
        draw.floats(batch, length, heads * size) / size**0.5,
        draw.floats(batch, length, heads * 3),
        draw.maybe(draw.floats(batch, heads, size, 3)),
        draw.floats(batch, length, heads * draw.pick(1, size), high=0) if "gated" in rule else None,
        draw.floats(batch, length, draw.pick(1, heads), low=0) if "delta" in rule else None,
        q_num_heads=heads * group,
        kv_num_heads=heads,
        update_rule=rule,
        **common,
    )


def ngrams(draw):
    grams = [np.unique(draw.random.integers(4, size=(3 * n, n)), axis=0) for n in (1, 2, 3)]
    grams = [draw.random.permutation(each)[: draw.pick(0, 9, 9)] for each in grams[:2]] + grams[2:]
    count, shortest = sum(map(len, grams)), draw.pick(1, 1, 2, 3)
    return draw.case(
        "TfIdfVectorizer",
        draw.random.integers(5, size=draw.pick([40], [3, 25], [2, 2]), dtype=draw.pick("i4", "i8")),
        mode=draw.pick("TF", "IDF", "TFIDF"),
        min_gram_length=shortest,
        max_gram_length=draw.ints(shortest, 3, 1)[0],
        max_skip_count=draw.pick(0, 1, 50),
        ngram_counts=[0, grams[0].size, grams[0].size + grams[1].size],
        ngram_indexes=draw.random.permutation(count).tolist(),
        pool_int64s=np.concatenate(grams, axis=None).tolist(),
        weights=draw.maybe(draw.floats(count).tolist()),
    )


def recurrent(draw):
    operator, gates, functions = draw.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = draw.pick("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    (steps, batch), size, hidden = draw.ints(1, 5, 2), draw.width(), draw.width()
    inputs = [
        draw.floats(steps, batch, size),
        draw.floats(count, gates * hidden, size) / size**0.5,
        draw.floats(count, gates * hidden, hidden) / hidden**0.5,
        draw.maybe(draw.floats(count, 2 * gates * hidden)),
        draw.maybe(np.int32(draw.ints(1, steps, batch))),
        draw.maybe(draw.floats(count, batch, hidden)),
    ]
    attributes = {"direction": direction, "hidden_size": hidden, "clip": draw.maybe(0.75)}
    if draw.pick(False, True):
        names = [draw.pick("Tanh", "Sigmoid", "Softsign", "Relu") for _ in range(count * functions)]
        attributes["activations"] = names
    if operator == "GRU":
        attributes["linear_before_reset"] = draw.pick(0, 1)
    if operator == "LSTM":
        inputs.append(draw.maybe(draw.floats(count, batch, hidden)))
        inputs.append(draw.maybe(draw.floats(count, 3 * hidden)))
        attributes["input_forget"] = draw.pick(0, 0, 1)
    return draw.case(operator, *inputs, outputs=3 if operator == "LSTM" else 2, **attributes)


FAMILIES = [
    conv,
    conv_transpose,
    deform_conv,
    col2im,
    pool,
    region_pool,
    grid,
    resize_interpolating,
    resize_image,
    resize_nearest,
    slice_,
    pad,
    gather,
    scatter,
    reduction,
    running_sum,
    einsum,
    normalization,
    loss,
    attention,
    stateful,
    ngrams,
    recurrent,
]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_nodes_agree_with_their_oracles(family, seed):
    cases = [family(Draw(seed, number)) for number in range(NODES)]
    # Narrower vectors than the machine's own have other tiles and other remainders.
    cpu = "x86-64-v2" if seed % 4 == 2 and platform.machine() == "x86_64" else "native"
    check(cases, opt_level=0 if seed % 4 == 3 else 3, cpu=cpu)
