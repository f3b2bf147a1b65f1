"""Elementwise operators, casts and reductions."""

import platform

import numpy as np
from onnx import TensorProto, helper

from tests.differential.generator import (
    ANY,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Unsuitable,
    code_of,
    has_nan,
)

FUNCTIONS = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Exp Floor HardSwish IsInf
    IsNaN Log Log Mish Reciprocal Round Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh""".split()  # noqa: SIM905
WITH_ALPHA = ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu")
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
REDUCTIONS = (
    "L1",
    "L2",
    "LogSum",
    "LogSumExp",
    "Max",
    "Mean",
    "Mean",
    "Min",
    "Prod",
    "Sum",
    "SumSquare",
)
SMALL_TYPES = (
    "BFLOAT16",
    "FLOAT8E4M3FN",
    "FLOAT8E4M3FNUZ",
    "FLOAT8E5M2",
    "FLOAT8E5M2FNUZ",
    "INT4",
    "UINT4",
)


def function(g):
    g.add(g.pick(*FUNCTIONS), g.tensor(FLOATS))


def activation(g):
    x, kind = g.tensor(FLOATS), g.integer(0, 4)
    if kind == 0:
        g.add("Gelu", x, approximate=g.pick("none", "tanh"))
    elif kind == 1:
        g.add("PRelu", x, g.partner(x))
    else:
        g.add(g.pick(*WITH_ALPHA), x, alpha=g.maybe(g.pick(0.25, 1.5)))


def unary(g):
    x, kind = g.tensor(NUMBERS), g.pick("Abs", "Neg", "Sign", "Relu", "Shrink", "Clip")
    if kind == "Clip":
        g.add(kind, x, g.maybe(g.fresh(x.dtype, [])), g.maybe(g.fresh(x.dtype, [])))
    else:
        g.add(kind, x, bias=g.maybe(1.0), lambd=g.maybe(2.0))


def binary(g):
    x = g.tensor(NUMBERS)
    operands = [x, g.partner(x)][:: g.pick(1, -1)]
    g.add(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", *COMPARISONS), *operands)


def variadic(g):
    x = g.tensor(FLOATS)
    others = [g.partner(x) for _ in range(g.integer(0, 3))]
    g.add(g.pick("Sum", "Mean", "Max", "Min"), x, *others)


def division(g):
    """The lowest integer over -1 stops onnxruntime's process."""
    x = g.tensor(NUMBERS)
    y = g.partner(x)
    if x.dtype.kind != "f":
        y = g.fresh(x.dtype, y.shape)
        y.arrays = [np.where((a == 0) | (a == -1), x.dtype.type(3), a) for a in y.arrays]
    g.add(g.pick("Div", "Mod"), x, y, fmod=int(x.dtype.kind == "f" or g.chance()))


def power(g):
    x = g.tensor((*FLOATS, "int32", "int64"))
    if x.dtype.kind != "f":
        base = g.add("Mod", x, g.constant(11, x.dtype))
        g.add("Pow", base, g.given(g.integer(0, 5), g.pick("int32", "int64", "float32")))
    elif g.chance(0.3):
        g.add("Pow", x, g.partner(x))
    else:
        g.add("Pow", x, g.given(g.pick(2, 2, 3, 0.5, -0.5, -1, -2, 0, 1, 8, 1.5), x.dtype))


def bitwise(g):
    x = g.tensor((*INTEGERS, "bool", "bool", "bool"))
    prefix, kind = "" if x.dtype == bool else "Bitwise", g.pick("And", "Or", "Xor", "Not", "Shift")
    if kind == "Shift":
        amounts = g.uniform(x.dtype, x.shape[-1:], 0, 8 * x.dtype.itemsize)
        g.add("BitShift", x, amounts, direction=g.pick("LEFT", "RIGHT"))
    else:
        g.add(prefix + kind, x, None if kind == "Not" else g.partner(x))


def where(g):
    x = g.tensor()
    g.add("Where", g.partner(x, "bool"), *[x, g.partner(x)][:: g.pick(1, -1)])


def within_range(g, x, low, high):
    real = g.add("Where", g.add("IsNaN", x), g.constant(0, x.dtype), x)
    return g.add("Clip", real, g.constant(low, x.dtype), g.constant(high, x.dtype))


def cast(g):
    x, to = g.tensor(), np.dtype(g.pick(*ANY))
    # What a float becomes that an integer cannot hold is up to the CPU, in both oracles.
    # For uint32 it also depends on whether they have vectorised that element.
    is_open = platform.machine() != "x86_64" or to == np.uint32
    if x.dtype.kind == "f" and to.kind in "iu" and (g.chance() or is_open):
        x = within_range(g, x, max(np.iinfo(to).min, -6e4), min(np.iinfo(to).max, 32000))
    if g.chance(0.8):
        g.add("Cast", x, to=code_of(to))
    else:
        g.add("CastLike", x, g.tensor((to.name,)))


def small_type(g):
    """There and back, since onnxruntime's Python interface lacks these types."""
    x, small = g.tensor(("float32", "float16")), g.pick(*SMALL_TYPES)
    if "INT" in small:
        x = g.add("Round", within_range(g, x, 0, 7))
    how = {"saturate": g.pick(0, 1)} if "FLOAT8" in small else {}
    narrow, moved, wide = g.name(), g.name(), g.name()
    nodes = [
        helper.make_node("Cast", [x.name], [narrow], to=getattr(TensorProto, small), **how),
        helper.make_node(g.pick("Identity", "Transpose"), [narrow], [moved]),
        helper.make_node("Cast", [moved], [wide], to=TensorProto.FLOAT),
    ]
    g.add_step(nodes, [x])


def reduction(g):
    kind = g.pick(*REDUCTIONS)
    x = g.tensor(FLOATS if kind.startswith("Log") else ANY)
    axes = g.axes(x.rank) if g.chance(0.85) else None
    noop = g.maybe(g.pick(0, 1)) if kind in ("Sum", "Max", "Mean") else None
    g.add("Reduce" + kind, x, axes=axes, keepdims=g.pick(0, 1), noop_with_empty_axes=noop)


def extreme_position(g):
    x = g.tensor(NUMBERS)
    kind, last = g.pick("ArgMax", "ArgMin"), g.pick(0, 1)
    g.add(kind, x, axis=g.axis(x.rank), keepdims=g.pick(0, 1), select_last_index=last)


def softmax(g):
    x = g.tensor(FLOATS)
    if g.graph.opset < 13 and has_nan(x):
        raise Unsuitable  # The reference lacks these opsets' rule for the axis, so cannot judge it.
    y = g.add(g.pick("Softmax", "Softmax", "LogSoftmax", "Hardmax"), x, axis=g.axis(x.rank))
    if g.chance(0.2):
        g.add("Log", y)


def running_total(g):
    x = g.tensor(NUMBERS)
    g.add("CumSum", x, g.constant(g.axis(x.rank)), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


def spelled_out_norm(g):
    x = g.tensor(FLOATS, range(1, 4))
    if g.chance():
        x = g.add("Sub", x, g.add("ReduceMean", x, axes=[-1]))
    squares = g.add("Mul", x, x) if g.chance() else g.add("Pow", x, g.constant(2, x.dtype))
    total = g.add(g.pick("ReduceMean", "ReduceSum"), squares, axes=[-1])
    g.add("Div", x, g.add("Sqrt", g.add("Add", total, g.constant(1e-3, x.dtype))))


RECIPES = [
    *[function, binary] * 4,
    *[activation, unary, division, cast, reduction, reduction] * 2,
    *[variadic, power, bitwise, where, small_type, extreme_position, softmax, softmax],
    *[running_total, spelled_out_norm],
]
