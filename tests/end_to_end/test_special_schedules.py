"""The schedules for unusual shapes agree with onnxruntime, around the edges of their blocks."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

import onnx2so
from tests.end_to_end.schedules import RANDOM, check, ints, model_of, normal
from tests.end_to_end.support import report


@pytest.mark.parametrize(
    ("element", "dtype"), [("float", "f"), ("uint8", "u1"), ("float16", "f2"), ("double", "d")]
)
def test_transposes(element, dtype):
    model = model_of(f"g ({element}[b, m, n] x) => (y) {{ y = Transpose<perm = [0, 2, 1]>(x) }}")
    shapes = [(1, 1, 1), (2, 7, 9), (1, 8, 8), (3, 65, 130), (1, 200, 3), (2, 0, 5)]
    feeds = [{"x": RANDOM.uniform(0, 250, shape).astype(dtype)} for shape in shapes]
    check(model, "transposing", *feeds, tolerance=0)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum(x, axes)",
        "y = ReduceMax(x, axes)",
        "y = Softmax<axis = 1>(x)",
        "y = MeanVarianceNormalization<axes = [1]>(x)",
    ],
)
def test_reductions_over_a_leading_axis(nodes):
    model = model_of(f"g (float[b, m, n] x) => (y) {{ {nodes} }}", axes=ints(1))
    shapes = [(1, 50, 1), (2, 40, 37), (1, 70, 256), (2, 33, 600), (0, 3, 4)]
    check(model, "whole lines", *({"x": normal(*shape)} for shape in shapes))


@pytest.mark.parametrize("width", [2, 3, 5, 6])
@pytest.mark.parametrize(
    "nodes",
    ["y = Add(x, row)", "y = Concat<axis = 1>(x, z, x)", "y = Tile(x, repeats)", "y = Mul(x, z)"],
)
def test_short_rows(nodes, width):
    graph = f"g (float[n, {width}] x, float[n, 1] z) => (y) {{ {nodes} }}"
    model = model_of(graph, row=normal(width), repeats=ints(2, 17))
    check(
        model,
        "vectors",
        *({"x": normal(n, width), "z": normal(n, 1)} for n in (1, 8, 101)),
        tolerance=0,
    )


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(1, 3, 2, 3), (0, 9, 0, 16)])
def test_pads(mode, pads):
    model = model_of(
        f'g (float[m, n] x) => (y) {{ y = Pad<mode = "{mode}">(x, pads) }}', pads=ints(*pads)
    )
    session = onnx2so.load(onnx2so.compile(model, "model.so", cpu="native"))
    for n in (2, 7, 8, 17, 64, 100):
        x = normal(4, n)
        assert_array_equal(session.run(None, {"x": x})[0], np.pad(x, [pads[::2], pads[1::2]], mode))


@pytest.mark.parametrize("transposes", [0, 1])
def test_few_rows_by_a_matrix_that_is_fed(transposes):
    shape = "n, k" if transposes else "k, n"
    model = model_of(
        f"""g (float[m, k] a, float[{shape}] b, float[n] c) => (y) {{
          z = Gemm<transB = {transposes}>(a, b, c)  y = Relu(z) }}"""
    )
    sizes = [(1, 37, 1100), (2, 64, 5), (3, 1, 40), (4, 300, 33), (5, 9, 20)]
    feeds = [
        {"a": normal(m, k), "b": normal(*((n, k) if transposes else (k, n))), "c": normal(n)}
        for m, k, n in sizes
    ]
    check(model, "GEMV of 4 rows", *feeds)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_matrix_by_few_columns(columns):
    graph = "g (float[b, m, 70] x) => (y) { z = MatMul(x, w)  y = Add(z, bias) }"
    model = model_of(graph, w=normal(70, columns), bias=normal(columns))
    check(model, "columns", *({"x": normal(b, m, 70)} for b, m in [(1, 1), (3, 11), (2, 600)]))


def test_chosen_experts_are_not_copied():
    graph = """g (int64[n] chosen, float[n, 40, 1] x) => (y) {
      w = Gather(experts, chosen)  y = MatMul(w, x) }"""
    model = model_of(graph, experts=normal(6, 50, 40))
    assert len(check(model, "GEMV", {"chosen": ints(5, 0, -1, 2), "x": normal(4, 40, 1)})) == 1
    with pytest.raises(onnx2so.RunError, match="index"):
        onnx2so.load("model.so").run(None, {"chosen": ints(6), "x": normal(1, 40, 1)})


@pytest.mark.parametrize(
    ("filters", "attributes", "plan"),
    [
        ((3, 20, 3, 3), "pads = [1, 2, 0, 1], dilations = [1, 2]", "packed in each run"),
        ((1, 20, 1, 1), "group = 1", "GEMV"),
        ((20, 1, 1, 41), "group = 20, pads = [0, 20, 0, 20]", "4 taps unrolled"),
        ((20, 4, 3, 3), "group = 5, pads = [1, 1, 1, 1]", "8 pixels"),
    ],
)
def test_convolutions(filters, attributes, plan):
    graph = f"g (float[b, 20, h, w] x) => (y) {{ y = Conv<{attributes}>(x, filters, bias) }}"
    model = model_of(graph, filters=normal(*filters), bias=normal(filters[0]))
    check(model, plan, *({"x": normal(2, 20, h, w)} for h, w in [(3, 4), (9, 15), (4, 77)]))


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_wide_pools_go_axis_by_axis(pool):
    attributes = "kernel_shape = [9, 7], pads = [4, 3, 2, 1], strides = [2, 1], ceil_mode = 1"
    model = model_of(f"g (float[1, 12, h, w] x) => (y) {{ y = {pool}<{attributes}>(x) }}")
    kernels = check(model, "taps", *({"x": normal(1, 12, h, w)} for h, w in [(9, 7), (20, 31)]))
    assert sum(kernel["kind"] != "elementwise" for kernel in kernels) == 2


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("element", "dtype"), [("float", "f"), ("int32", "i4")])
def test_top_k_by_sorting_and_by_selecting(element, dtype, largest):
    graph = (
        f"g ({element}[2, n] x, int64[1] k) => (y, z) {{ y, z = TopK<largest = {largest}>(x, k) }}"
    )
    x = np.round(normal(2, 3000) * 200).astype(dtype)
    feeds = [{"x": x, "k": ints(k)} for k in (1, 63, 93, 94, 3000)]
    check(model_of(graph), "program", *feeds, tolerance=0)


@pytest.mark.parametrize(("function", "ulps"), [("Exp", 2), ("Log", 2), ("Tanh", 4)])
def test_functions_of_doubles(function, ulps):
    model = model_of(f"g (double[n] x) => (y) {{ y = {function}(x) }}")
    tiny, huge = np.finfo("d").smallest_subnormal, np.finfo("d").max
    edges = [0, -0.0, 1, -1, tiny, huge, -huge, np.inf, -np.inf, np.nan, 709.7, 709.8, -745, -746]
    signs = RANDOM.choice([-1, 1], 20000)
    x = np.concatenate(
        [
            edges,
            RANDOM.uniform(-750, 750, 20000),
            normal(20000, dtype="d"),
            signs * 2 ** RANDOM.uniform(-1070, 1020, 20000),
        ]
    )
    for cpu in ("native", "portable"):
        (y,) = onnx2so.load(onnx2so.compile(model, f"{cpu}.so", cpu=cpu)).run(None, {"x": x})
        with np.errstate(all="ignore"):
            wanted = getattr(np, function.lower())(x.astype(np.longdouble)).astype("d")
        finite = np.isfinite(wanted)
        assert_array_equal(y[~finite], wanted[~finite])
        assert_array_equal(np.signbit(y[finite]), np.signbit(wanted[finite]))
        assert_array_max_ulp(y[finite], wanted[finite], ulps)


def test_long_runs_are_copied_whole():
    model = model_of("g (float[2, 1, n] x) => (y) { y = Expand(x, shape) }", shape=ints(2, 3, 1))
    feeds = [{"x": normal(2, 1, n)} for n in (4095, 4096, 70001)]
    check(model, "vectors", *feeds, tolerance=0)


def test_powers_of_floats():
    model = model_of("g (float[n] x, float[n] e) => (y) { y = Pow(x, e) }")
    edges = np.float32([0, -0.0, 1, -1, 2, -2, 0.5, 3, 1e-45, 3e38, np.inf, -np.inf, np.nan])
    x, e = (grid.ravel() for grid in np.meshgrid(edges, edges))
    x = np.concatenate([x, 2 ** RANDOM.uniform(-140, 127, 20000)], dtype="f")
    e = np.concatenate([e, normal(20000)])
    (y,) = onnx2so.load(onnx2so.compile(model, "model.so")).run(None, {"x": x, "e": e})
    with np.errstate(all="ignore"):
        wanted = np.power(x.astype("d"), e).astype("f")
    finite = np.isfinite(wanted)
    assert_array_equal(y[~finite], wanted[~finite])
    assert_array_equal(np.signbit(y[finite]), np.signbit(wanted[finite]))
    assert_array_max_ulp(y[finite], wanted[finite], 1)


@pytest.mark.parametrize("node", ["GlobalAveragePool(x)", "InstanceNormalization(x, s, s)"])
def test_a_reduction_runs_straight_through_short_lines(node):
    model = model_of(f"g (float[b, 3, h, w] x) => (y) {{ y = {node} }}", s=normal(3))
    sizes = [(1, 2), (7, 7), (3, 16), (29, 5)]
    check(
        model, "along the reductions" * ("Pool" in node), *({"x": normal(2, 3, *s)} for s in sizes)
    )


def test_weights_on_the_left_of_a_few_columns():
    model = model_of("g (float[70, n] x) => (y) { y = MatMul(w, x) }", w=normal(1100, 70))
    check(model, "GEMV of 4 columns", *({"x": normal(70, n)} for n in (0, 1, 3, 5)))


def test_compressed_weights_on_the_left_are_packed_as_those_on_the_right():
    graph = "g (float[70, n] x) => (y) { w = DequantizeLinear(codes, scale)  y = MatMul(w, x) }"
    codes = RANDOM.integers(-99, 99, (1100, 70), "i1")
    model = model_of(graph, codes=codes, scale=np.float32(0.1))
    check(model, "weights in L2", *({"x": normal(70, n)} for n in (0, 1, 3, 5, 40)))


def test_a_shallow_matmul_writes_long_runs():
    model = model_of("g (float[m, 8] x) => (y) { y = MatMul(x, w) }", w=normal(8, 1100))
    check(model, "tile", *({"x": normal(m, 8)} for m in (1, 100)))


def in_integers(kernels):
    return not any("fmadd" in k["plan"] or "fmla" in k["plan"] for k in kernels)


@pytest.mark.parametrize(("dtype", "low"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
def test_bytes_by_4_bit_weights_are_summed_in_integers(dtype, low):
    model = model_of(
        """g (uint8[m, 70] x) => (y) { a = DequantizeLinear(x, s, z)
          b = DequantizeLinear<axis = 1>(w, t, zeros)  y = MatMul(a, b) }""",
        s=np.float32(0.1),
        z=np.uint8(7),
        w=RANDOM.integers(low, low + 16, (70, 90)).astype(dtype),
        t=normal(90),
        zeros=RANDOM.integers(low, low + 16, 90).astype(dtype),
    )
    feeds = [{"x": RANDOM.integers(0, 256, (m, 70), "u1")} for m in (1, 20)]
    assert in_integers(check(model, "tile", *feeds))


def test_two_quantised_activations_are_summed_in_integers():
    model = model_of(
        """g (uint8[b, m, 50] p, int8[b, 50, n] q) => (y) { a = DequantizeLinear(p, s, z)
          b = DequantizeLinear(q, s, zero)  y = MatMul(a, b) }""",
        s=np.float32(0.1),
        z=np.uint8(99),
        zero=np.int8(-3),
    )
    feeds = [
        {
            "p": RANDOM.integers(0, 256, (2, m, 50), "u1"),
            "q": RANDOM.integers(-128, 128, (2, 50, n), "i1"),
        }
        for m, n in [(1, 1), (13, 70)]
    ]
    assert in_integers(check(model, "tile", *feeds))


def masks(queries, keys):
    """Causal, a sliding window, and padding on either side. That on the left masks whole rows."""
    row, key = np.ogrid[:queries, :keys]
    causal = key <= row + keys - queries
    padding = np.broadcast_to(key < keys // 3, causal.shape)
    return [causal, causal & (key > row - 40), padding, causal & (key >= keys - queries // 2)]


@pytest.mark.parametrize("masked", [-np.inf, np.finfo("f").min, -1e4])
def test_attention_skips_only_what_has_no_weight(masked):
    model = model_of(
        """g (float[2, m, 24] q, float[2, 24, n] k, float[2, n, 20] v, float[m, n] mask) => (y) {
          scores = MatMul(q, k)  logits = Add(scores, mask)
          weights = Softmax(logits)  y = MatMul(weights, v) }"""
    )
    feeds = [
        {
            "q": np.round(normal(2, m, 24) * 4) / 4,
            "k": np.round(normal(2, 24, n) * 4) / 8,
            "v": normal(2, n, 20),
            "mask": np.where(attends, 0, masked).astype("f"),
        }
        for m, n in [(5, 7), (60, 131), (300, 600)]
        for attends in masks(m, n)
    ]
    huge = {**feeds[-2], "q": feeds[-2]["q"] * 0, "v": np.abs(feeds[-2]["v"]) * np.float32(1e37)}
    check(model, "skipping masked", *feeds, huge)


def test_steps_that_differ_only_in_constants_share_a_kernel():
    steps = range(40)
    nodes = " ".join(
        f"x{t} = Gather<axis = 1>(x, at{t})  s{t} = Mul(x{t}, scale{t})  p{t} = MatMul(h{t}, w) "
        f"a{t} = Add(s{t}, p{t})  h{t + 1} = Tanh(a{t})"
        for t in steps
    )
    model = model_of(
        f"g (float[n, 40, 16] x, float[n, 16] h0) => (h20, h40) {{ {nodes} }}",
        w=normal(16, 16) / 8,
        **{f"at{t}": np.int64(t) for t in steps},
        **{f"scale{t}": np.float32(RANDOM.normal()) for t in steps},
    )
    kernels = check(model, "tile", {"x": normal(7, 40, 16), "h0": normal(7, 16)})
    assert len({kernel["name"] for kernel in kernels}) <= 10


def test_many_columns_are_joined_without_a_kernel_for_them_all():
    widths = {f"x{k}": 1 + k % 3 for k in range(70)}
    inputs = ", ".join(f"float[n, {width}] {name}" for name, width in widths.items())
    model = model_of(f"g ({inputs}) => (y) {{ y = Concat<axis = 1>({', '.join(widths)}) }}")
    feeds = [{name: normal(n, width) for name, width in widths.items()} for n in (1, 37)]
    check(model, "transposing", *feeds, tolerance=0)


def test_a_length_that_has_passed_its_filters_is_known_to_be_positive():
    """PyTorch writes such a length with Div, which rounds towards zero."""
    model = model_of(
        """g (float[1, 1, n] x, float[1, 4, m] u) => (y, v) {
          v = ConvTranspose<strides = [2]>(u, second)
          a = Conv<strides = [5]>(x, first)  b = Conv<strides = [2]>(a, second)
          n0 = Shape<start = 2>(x)  n1 = Sub(n0, ten)  n2 = Div(n1, five)
          n3 = Sub(n2, two)  n4 = Div(n3, two)  length = Add(n4, one)
          shape = Concat<axis = 0>(rest, length)  y = Reshape(b, shape) }""",
        first=normal(4, 1, 10),
        second=normal(4, 4, 3),
        **{
            name: ints(k)
            for name, k in {"ten": 10, "five": 5, "two": 2, "one": 1, "rest": -1}.items()
        },
    )
    check(model, "tile", *({"x": normal(1, 1, n), "u": normal(1, 4, n % 5)} for n in (20, 333)))
    described = report("inspect", "model.so")
    assert described["dims"]["n"]["min"] == 20
    assert described["outputs"][0]["shape"][0] == 4
    with pytest.raises(onnx2so.RunError, match="20"):
        onnx2so.load("model.so").run(None, {"x": normal(1, 1, 19), "u": normal(1, 4, 1)})
