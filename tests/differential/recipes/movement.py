"""Operators that move, select or make elements."""

import numpy as np
from onnx import numpy_helper

from tests.differential.generator import (
    ANY,
    NUMBERS,
    Unsuitable,
    code_of,
    combined,
    has_nan,
    is_static,
    least,
)

FAR = (2**31 - 1, 2**31, 2**63 - 1, 10**6)
RANKS = range(1, 5)


def transpose(g):
    x = g.tensor(ranks=RANKS)
    g.add("Transpose", x, perm=g.maybe(g.random.permutation(x.rank).tolist()))


def reshape(g):
    x = g.tensor(ranks=RANKS)
    kept = g.integer(0, x.rank - 1)
    kind = g.integer(0, 3)
    if kind == 0:
        g.add("Flatten", x, axis=g.integer(-x.rank, x.rank))
    elif kind == 1:
        g.add("Reshape", x, g.given([0] * kept + [-1, g.pick(1, 2, 3)][:: g.pick(1, -1)]))
    elif kind == 2:
        g.add("Reshape", x, g.add("Shape", g.add("Transpose", x)), allowzero=1)
    else:
        head = g.add("Slice", g.add("Shape", x), g.constant([0]), g.constant([kept]))
        g.add("Reshape", x, g.add("Concat", head, g.constant([-1]), axis=0))


def unit_axes(g):
    x = g.tensor()
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    if ones and g.chance():
        g.add("Squeeze", x, axes=[g.pick(*ones) - g.pick(0, x.rank)])
    else:
        g.add("Unsqueeze", x, axes=[g.axis(x.rank + 1)])


def slice_(g):
    x = g.tensor(ranks=RANKS)
    axes = g.axes(x.rank)

    def bound():
        return g.pick(*FAR) * g.pick(1, -1) if g.chance(0.3) else g.integer(-6, 6)

    steps = [g.pick(1, 1, 1, 2, 3, -1, -1, -2, 50) for _ in axes]
    bounds = [sorted([bound(), bound()], key=lambda b: b % 7 if abs(b) < 7 else b) for _ in axes]
    starts, ends = zip(
        *(pair[:: np.sign(s)] for pair, s in zip(bounds, steps, strict=True)), strict=True
    )
    # onnxruntime takes these for "to the end" even backwards, which ONNX does not.
    if any(
        step < 0 and end in (2**31 - 1, 2**63 - 1) for end, step in zip(ends, steps, strict=True)
    ):
        raise Unsuitable
    g.add("Slice", x, g.given(starts), g.given(ends), g.constant(axes), g.constant(steps))


def concat(g):
    x = g.tensor(ranks=RANKS)
    axis, parts = g.axis(x.rank), [x]
    for _ in range(g.integer(1, 3)):
        shape = list(x.shape)
        shape[axis] = g.pick(g.dim(), g.dim(), 0)
        parts.insert(g.integer(0, len(parts)), x if g.chance(0.3) else g.fresh(x.dtype, shape))
    g.add("Concat", *parts, axis=axis)


def split(g):
    x = g.tensor(ranks=RANKS)
    axis, count = g.axis(x.rank), g.integer(2, 3)
    if is_static(x.shape[axis]) and g.chance():
        first = g.integer(0, x.shape[axis])
        g.add("Split", x, outputs=2, axis=axis, split=[first, x.shape[axis] - first])
    else:
        g.add("Split", x, outputs=count, axis=axis, num_outputs=count)


def pad(g):
    x, mode = g.tensor(ranks=RANKS), g.pick("constant", "constant", "edge", "reflect", "wrap")
    low = -1 if mode == "constant" and min(map(least, x.shape)) > 1 else 0
    pads = [g.pick(0, g.integer(low, 3)) for _ in range(2 * x.rank)]
    g.add("Pad", x, g.given(pads), g.maybe(g.fresh(x.dtype, [])), mode=mode)


def repeat(g):
    x = g.tensor(ranks=range(4))
    if x.rank > 0 and g.chance():
        g.add("Tile", x, g.given([g.pick(1, 1, 2, 3, 3, 0) for _ in x.shape]))
    else:
        sizes = [g.pick(1, 3) if dim == 1 else 1 for dim in x.shape]
        g.add("Expand", x, g.given([g.pick(1, 2), *sizes]))


def gather(g):
    x = g.tensor(ranks=RANKS)
    axis, dtype = g.axis(x.rank), g.pick("int64", "int32")
    if g.chance():
        shape = [g.dim() for _ in range(g.integer(0, 2))]
        g.add("Gather", x, g.indices(shape, x.shape[axis], dtype), axis=axis)
    else:
        shape = list(x.shape)
        shape[axis] = g.dim()
        g.add("GatherElements", x, g.indices(shape, x.shape[axis], dtype), axis=axis)


def gather_nd(g):
    x = g.tensor(ranks=RANKS)
    batch = g.integer(0, min(x.rank - 1, 1))
    depth = g.integer(1, x.rank - batch)
    smallest = combined(lambda *sizes: min(sizes), *x.shape[batch : batch + depth])
    indices = g.indices([*x.shape[:batch], g.dim(), depth], smallest)
    g.add("GatherND", x, indices, batch_dims=batch or None)


def scatter(g):
    """Updates at one place have no order in ONNX, so without a reduction there is one per line."""
    x = g.tensor(NUMBERS, RANKS)
    how = g.pick(None, "add", "mul", "max", "min") if g.graph.opset >= 18 else None
    count = g.integer(1, 3) if how else 1
    if g.chance():
        axis, shape = g.axis(x.rank), list(x.shape)
        shape[axis] = count
        indices, updates = g.indices(shape, x.shape[axis]), g.fresh(x.dtype, shape)
        g.add("ScatterElements", x, indices, updates, axis=axis, reduction=how)
    else:
        indices, updates = (
            g.indices([count, 1], x.shape[0]),
            g.fresh(x.dtype, [count, *x.shape[1:]]),
        )
        g.add("ScatterND", x, indices, updates, reduction=how)


def select(g):
    x, kind = g.tensor(ranks=range(1, 4)), g.integer(0, 2)
    axis = g.axis(x.rank)
    if kind == 0:
        g.add("NonZero", x)
    elif kind == 1:
        g.add("Compress", x, g.fresh("bool", [x.shape[axis]]), axis=g.maybe(axis))
    else:
        g.add("Trilu", x, g.maybe(g.given(g.integer(-3, 3))), upper=g.pick(0, 1))


def sort(g):
    """A NaN has no place in ONNX's order."""
    x = g.tensor(NUMBERS, range(1, 4), lambda v: not has_nan(v))
    axis = g.axis(x.rank)
    if g.chance(0.6):
        count = g.given([g.integer(0, least(x.shape[axis]))])
        g.add("TopK", x, count, outputs=2, axis=axis, largest=g.pick(0, 1))
    else:
        g.add("Unique", x, outputs=g.integer(1, 4), axis=g.maybe(axis), sorted=g.pick(0, 1))


def one_hot(g):
    depth, shape = g.integer(1, 5), [g.dim() for _ in range(g.integer(1, 2))]
    values = g.fresh(g.pick("float32", "int64"), [2])
    g.add(
        "OneHot", g.indices(shape, depth + 1), g.given(depth), values, axis=g.axis(len(shape) + 1)
    )


def blocks(g):
    shape = [g.dim(), 4 * g.integer(1, 3), *(combined(lambda n: 2 * n, g.dim()) for _ in "hw")]
    x = g.fresh(g.pick(*NUMBERS), shape, constant=False)
    g.add(g.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2, mode=g.pick("DCR", "CRD"))


def reverse_sequence(g):
    x, time = g.tensor(ranks=range(2, 4)), g.pick(0, 1)
    lengths = g.indices([x.shape[1 - time]], combined(lambda n: n + 1, x.shape[time]), signed=False)
    g.add("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def from_sizes(g):
    """Arithmetic on a shape, and a tensor whose size or elements come of it."""
    x, dtype = g.tensor(ranks=RANKS), g.pick("int64", "int64", "int32", "float32")
    size = (
        g.add("Gather", g.add("Shape", x), g.constant(g.axis(x.rank)))
        if g.chance(0.8)
        else g.add("Size", x)
    )
    size = g.add("Cast", size, to=code_of(dtype))
    for _ in range(g.integer(0, 2)):
        size = g.add(
            g.pick("Add", "Sub", "Mul", "Div", "Max", "Min"),
            size,
            g.constant(g.pick(2, 3, 7, -2), dtype),
        )
    kind = g.integer(0, 2)
    if kind == 0:
        ends = [g.given(g.integer(-3, 3), dtype), size][:: g.pick(1, -1)]
        g.add("Range", *ends, g.given(g.pick(1, 2, -1, -3), dtype))
        return
    sizes = g.add("Unsqueeze", g.add("Cast", size, to=code_of("int64")), axes=[0])
    if kind == 1:
        g.add("Slice", x, g.constant([0]), sizes, g.constant([g.axis(x.rank)]))
    else:
        value = numpy_helper.from_array(g.elements(g.pick(*ANY), [1]))
        g.add("ConstantOfShape", sizes, value=value)


def eye(g):
    x = g.tensor(NUMBERS, [2])
    if 0 in map(least, x.shape):
        raise Unsuitable
    g.add("EyeLike", x, k=g.integer(-3, 3), dtype=g.maybe(code_of(g.pick(*NUMBERS))))


RECIPES = [
    *[transpose, reshape, slice_, concat, gather, from_sizes] * 2,
    *[unit_axes, split, pad, repeat, gather_nd, scatter, select, sort, one_hot, blocks],
    *[reverse_sequence, eye],
]
