"""Each schedule on the emulated GPU, at sizes that reach its tiles and its remainders."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from models.data_sets import relative_error
from tests.cuda.support import build, model_with
from tests.end_to_end.support import oracle, report


def normal(*shape, scale=1.0):
    return (scale * np.random.default_rng(shape).standard_normal(shape)).astype("f")


def kinds_of(library):
    """A product that is only ever a GEMV is "gemv"."""
    return [
        "gemv" if all(plan.startswith("GEMV") for plan in k["plan"].split("; ")) else k["kind"]
        for k in report("inspect", library)["kernels"]
    ]


def check(gpu, model, kinds, *feeds, **options):
    """The library has these kinds of kernels besides maps, and agrees with onnxruntime."""
    library = build(model, **options)
    assert [kind for kind in kinds_of(library) if kind != "elementwise"] == kinds
    session, reference = onnx2so.load(library), oracle(model.SerializeToString())
    for feed in feeds:
        for found, expected in zip(gpu.run(session, feed), reference.run(None, feed), strict=True):
            assert relative_error(found, expected) <= 1e-5


def dense(rows, depth, columns, element="float", weights=None):
    return model_with(
        f"""g ({element}[{rows}, {depth}] x) => ({element}[{rows}, {columns}] y) {{
          y = MatMul(x, w)
        }}""",
        w=normal(depth, columns) if weights is None else weights,
    )


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "kind"),
    [
        (1, 300, 72, "gemv"),
        (3, 1030, 37, "gemv"),
        (5, 3, 5, "matmul"),
        (37, 530, 45, "matmul"),
        (150, 68, 600, "matmul"),
        (3900, 20, 500, "matmul"),
    ],
)
def test_matmul(gpu, rows, depth, columns, kind):
    check(gpu, dense(rows, depth, columns), [kind], {"x": normal(rows, depth)})


def test_the_number_of_rows_chooses_among_variants_when_it_runs(gpu):
    feeds = [{"x": normal(rows, 52)} for rows in (0, 1, 4, 5, 700, 3850)]
    check(gpu, dense("n", 52, 1000), ["matmul"], *feeds)


@pytest.mark.parametrize("equation", ["bmk,bkn->bmn", "bkm,bnk->bmn"])
def test_batched_matmul_of_inputs_whose_sizes_are_all_open(gpu, equation):
    """NumPy is the oracle, since onnxruntime's Einsum crashes on a sum of no terms."""
    left, right = equation.split("->")[0].split(",")
    model = model_with(
        f"""g (float[{",".join(left)}] x, float[{",".join(right)}] z) => (float[b, m, n] y) {{
          y = Einsum<equation = "{equation}">(x, z)
        }}"""
    )
    session = onnx2so.load(build(model))
    for sizes in [{"b": 3, "m": m, "k": k, "n": 35} for m, k in [(1, 9), (34, 70), (6, 0)]]:
        x, z = normal(*map(sizes.get, left)), normal(*map(sizes.get, right))
        (found,) = gpu.run(session, {"x": x, "z": z})
        assert relative_error(found, np.einsum(equation, x, z)) <= 1e-5


@pytest.mark.parametrize("element", ["double", "int32"])
def test_matmul_of_other_types_is_exact(gpu, element):
    x, w = (np.round(normal(*shape, scale=99)).astype(element) for shape in [(40, 70), (70, 50)])
    session = onnx2so.load(build(dense(40, 70, 50, element, w)))
    assert_array_equal(gpu.run(session, {"x": x})[0], x @ w, strict=True)


def tf32(values):
    return ((values.view("u4") + 0x1000) & 0xFFFFE000).view("f")


# The element type, the precision, and what the operands are then rounded to.
TENSOR_CORES = {
    "tf32": ("float", "tf32", tf32),
    "f32 as f16": ("float", "f16", np.float16),
    "f16": ("float16", "f32", np.float16),
    "bf16": ("bfloat16", "f32", ml_dtypes.bfloat16),
}


@pytest.mark.parametrize(
    ("cores", "rows", "depth", "columns"),
    [
        *((cores, *sizes) for cores in TENSOR_CORES for sizes in [(24, 200, 40), (330, 72, 1000)]),
        ("f16", 1930, 24, 2000),
    ],
)
def test_tensor_cores_round_only_the_operands(gpu, cores, rows, depth, columns):
    """The larger cases have packed weights. The small one reads both operands the other way."""
    element, precision, rounded = TENSOR_CORES[cores]
    stored = np.float32 if element == "float" else rounded
    x, w = normal(rows, depth).astype(stored), normal(depth, columns).astype(stored)
    if rows > depth:
        model, feed = dense(rows, depth, columns, element, w), {"x": x}
    else:
        model = model_with(
            f"""g ({element}[{depth}, {rows}] x, {element}[{columns}, {depth}] w)
                => ({element}[m, n] y) {{
              y = Gemm<transA = 1, transB = 1>(x, w)
            }}"""
        )
        feed = {"x": x.T, "w": w.T}
    (found,) = gpu.run(onnx2so.load(build(model, precision=precision)), feed)
    expected = rounded(x).astype(float) @ rounded(w).astype(float)
    half_ulp = float(ml_dtypes.finfo(stored).eps) / 2
    assert_allclose(found.astype(float), expected, rtol=half_ulp, atol=5e-5)


@pytest.mark.parametrize(
    ("image", "filters", "attributes", "kind"),
    [
        ((2, 3, 21, 19), (20, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]", "conv"),
        ((1, 24, 9, 9), (40, 24, 3, 3), "dilations = [2, 1], pads = [2, 1, 0, 1]", "conv"),
        ((1, 16, 7, 7), (64, 8, 3, 3), "group = 2, pads = [1, 1, 1, 1]", "conv"),
        (
            (1, 10, 9, 11),
            (10, 1, 5, 5),
            "group = 10, strides = [2, 2], pads = [2, 2, 2, 2]",
            "window",
        ),
        ((1, 96, 104, 104), (96, 1, 3, 3), "group = 96, pads = [1, 1, 1, 1]", "window"),
    ],
)
def test_convolution_with_an_epilogue(gpu, image, filters, attributes, kind):
    model = model_with(
        f"""g (float{list(image)} x) => (float[n, c, h, w] y) {{
          sums = Conv<{attributes}>(x, filters, bias)
          y = Relu(sums)
        }}""",
        filters=normal(*filters),
        bias=np.abs(normal(filters[0], scale=9)),
    )
    check(gpu, model, [kind], {"x": normal(*image)})


@pytest.mark.parametrize(("gates", "width"), [(4, 48), (3, 22)])
def test_dense_split_and_gates_are_one_kernel(gpu, gates, width):
    parts = "abcd"[:gates]
    model = model_with(
        f"""g (float[n, 40] x) => (float[n, {width}] y) {{
          all = Gemm(x, w, bias)
          {", ".join(parts)} = Split<axis = 1, num_outputs = {gates}>(all)
          gate = Sigmoid(a)
          candidate = Tanh(b)
          kept = Mul(gate, candidate)
          y = Sum(kept, {", ".join(parts[2:])})
        }}""",
        w=normal(40, gates * width, scale=0.2),
        bias=normal(gates * width),
    )
    assert kinds_of(build(model)) == ["matmul"]
    check(gpu, model, ["matmul"], *({"x": normal(rows, 40)} for rows in (1, 45)))


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ((7, 1000), "Softmax(x)"),
        ((2, 5003), "LogSoftmax(x)"),
        ((3, 70, 20), "Softmax<axis = 1>(x)"),
        ((130, 6), "LpNormalization(x)"),
        ((37, 41, 3), "ReduceMax(x)"),
        ((2, 12, 30, 8), "MeanVarianceNormalization(x)"),
    ],
)
def test_reductions(gpu, shape, node):
    model = model_with(
        f"g (float{list(shape)} x) => (float[{'?,' * (len(shape) - 1)}?] y) {{ y = {node} }}"
    )
    library = build(model)
    assert "rows" in kinds_of(library)
    feed = {"x": normal(*shape)}
    (expected,) = oracle(model.SerializeToString()).run(None, feed)
    assert relative_error(gpu.run(onnx2so.load(library), feed)[0], expected) <= 1e-5
