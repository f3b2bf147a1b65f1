"""Products of up to four rows, and the fusion that makes a decoder's step a few of them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from models.data_sets import relative_error
from tests.cuda.support import EMULATED, build, model_with
from tests.cuda.test_kernels import dense, kinds_of, normal
from tests.cuda.test_toolkit import compiled
from tests.end_to_end.support import cli, oracle
from tests.end_to_end.test_kv_cache import CACHE, LLAMA, feed, in_one_run


def compare(gpu, model, *feeds, bound=1e-5, **options):
    """Gives the library, which agrees with onnxruntime."""
    library = build(model, gpu="sm_90", **options)
    session, reference = onnx2so.load(library), oracle(model.SerializeToString())
    for inputs in feeds:
        found, expected = gpu.run(session, inputs), reference.run(None, inputs)
        for mine, theirs in zip(found, expected, strict=True):
            assert relative_error(mine, theirs) <= bound
    return library


def launches(gpu, session, inputs):
    return gpu.counting("kernels_run", lambda: session.run(None, inputs))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 2, 1),
        (1, 37, 3),
        (2, 64, 9001),
        (3, 578, 70),
        (4, 1536, 130),
        (1, 6000, 5),
        (2, 20004, 3),
    ],
)
def test_any_depth_and_width(gpu, rows, depth, columns):
    compare(gpu, dense(rows, depth, columns), {"x": normal(rows, depth)})


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("float16", "e"), ("bfloat16", ml_dtypes.bfloat16), ("double", "d"), ("int32", "i")],
)
def test_other_types_are_exact_on_small_integers(gpu, element, dtype):
    x, w = (np.round(normal(*shape)).astype(dtype) for shape in [(2, 72), (72, 50)])
    session = onnx2so.load(build(dense(2, 72, 50, element, w), gpu="sm_90"))
    assert_array_equal(gpu.run(session, {"x": x})[0].astype("d"), x.astype("d") @ w.astype("d"))


def test_what_is_not_finite_reaches_only_its_row_or_column(gpu):
    """The last chunk, column and row are loaded again by threads that have none of their own."""
    x, w = normal(3, 44), normal(44, 21)
    x[2, 43], w[43, 20] = np.nan, np.inf
    session = onnx2so.load(build(dense("n", 44, 21, weights=w), gpu="sm_90"))
    for rows in (x, x[:1]):
        expected = (rows[:, :, None] * w).sum(1)
        assert_allclose(gpu.run(session, {"x": rows})[0], expected, atol=1e-4)


def test_batches_of_fed_weights(gpu):
    model = model_with(
        """g (float[b, m, 40] x, float[b, n, 40] w) => (float[b, m, n] y) {
          turned = Transpose<perm = [0, 2, 1]>(w)
          y = MatMul(x, turned)
        }"""
    )
    sizes = [(3, 1, 50), (2, 3, 1)]
    compare(gpu, model, *({"x": normal(b, m, 40), "w": normal(b, n, 40)} for b, m, n in sizes))


@pytest.mark.parametrize(("image", "taps"), [((1, 48, 1, 1), 1), ((1, 12, 2, 2), 3)])
def test_convolution_of_few_pixels(gpu, image, taps):
    model = model_with(
        f"""g (float{list(image)} x) => (float[n, c, h, w] y) {{
          sums = Conv<auto_pad = "SAME_UPPER">(x, filters, bias)
          y = Sigmoid(sums)
        }}""",
        filters=normal(20, image[1], taps, taps, scale=0.2),
        bias=normal(20),
    )
    assert "gemv" in kinds_of(compare(gpu, model, {"x": normal(*image)}))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_quantised_weights(gpu, dtype, has_zeros):
    depth, columns, info = 192, 150, ml_dtypes.iinfo(dtype)
    random = np.random.default_rng(0)
    codes, zeros = (
        random.integers(info.min, info.max + 1, (rows, columns)) for rows in (depth, depth // 32)
    )
    scales = normal(depth // 32, columns)
    model = model_with(
        f"""g (float[n, {depth}] x) => (float[n, {columns}] y) {{
          w = DequantizeLinear<axis = 0, block_size = 32>(codes, scales{", zeros" * has_zeros})
          y = MatMul(x, w)
        }}""",
        opset=21,
        codes=codes.astype(dtype),
        scales=scales,
        zeros=zeros.astype(dtype),
    )
    w = (codes - has_zeros * zeros.repeat(32, 0)) * scales.repeat(32, 0)
    session = onnx2so.load(build(model, gpu="sm_90"))
    for x in (normal(1, depth), normal(3, depth)):
        assert relative_error(gpu.run(session, {"x": x})[0], (x @ w).astype("f")) <= 1e-5


def in_four_bits(name, depth, columns, seed):
    """A node that multiplies `normed`, and its weights."""
    random = np.random.default_rng(seed)
    node = f"""{name} = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = 4,
        block_size = 32>(normed, {name}_codes, {name}_scales)"""
    return node, {
        f"{name}_codes": random.integers(0, 256, (columns, depth // 32, 16), "u1"),
        f"{name}_scales": random.random((columns, depth // 32), "f") / 20,
    }


def test_a_gated_mlp_in_four_bits_is_one_launch(gpu):
    (gate, of_gate), (up, of_up) = (in_four_bits(n, 128, 200, k) for k, n in enumerate("ab"))
    model = model_with(
        f"""g (float[n, 128] x) => (float[n, 200] y) {{
          normed = LpNormalization(x)
          {gate}
          {up}
          open = Sigmoid(a)
          y = Mul(open, b)
        }}""",
        **of_gate,
        **of_up,
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    feeds = [{"x": normal(rows, 128)} for rows in (1, 2, 9)]
    session = onnx2so.load(compare(gpu, model, *feeds))
    assert [launches(gpu, session, inputs) for inputs in feeds] == [1, 1, 2]


def test_the_toolkit_requests_the_weights_before_the_wait_and_spills_nothing():
    node, weights = in_four_bits("y", 512, 300, 0)
    model = model_with(
        f"g (float[n, 512] x) => (float[n, 300] y) {{ normed = LpNormalization(x) {node} }}",
        **weights,
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    kernels = compiled(model, "--gpu=sm_90").values()
    gemvs = [text.partition("griddepcontrol.wait") for text in kernels if "lop3" in text]
    assert len(gemvs) == 2
    for before, _, after in gemvs:
        assert "no_allocate.v4" in before
        assert "no_allocate" not in after


NORMS = {
    "layer": "normed = LayerNormalization(x, gain, shift)",
    "rms": """squares = Mul(x, x)
        mean = ReduceMean(squares, last)
        root = Sqrt(mean)
        unit = Div(x, root)
        normed = Mul(unit, gain)""",
    "softmax": "normed = Softmax(x)",
}


def normalised(norm, rows, depth, columns, ending="y = Identity(product)"):
    return model_with(
        f"""g (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{
          {NORMS[norm]}
          product = MatMul(normed, w)
          {ending}
        }}""",
        gain=normal(depth),
        shift=normal(1, depth)[0],
        last=np.int64([-1]),
        w=normal(depth, columns),
    )


@pytest.mark.parametrize("norm", NORMS)
def test_a_normalisation_is_launched_only_for_many_rows(gpu, norm):
    """The residual is also what is normalised, so the result must not be written over it."""
    model = normalised(norm, "batch, seq", 72, 72, "y = Add(product, x)")
    feeds = [{"x": normal(*rows, 72)} for rows in [(1, 1), (3, 1), (2, 2), (1, 5), (3, 7), (2, 0)]]
    session = onnx2so.load(compare(gpu, model, *feeds[:-1]))
    assert [launches(gpu, session, inputs) for inputs in feeds] == [1, 1, 1, 2, 2, 0]


@pytest.mark.parametrize(("rows", "depth"), [(1, 30), (3, 1100), (2, 9000)])
def test_a_normalisation_of_rows_that_are_always_few_has_no_kernel(gpu, rows, depth):
    library = compare(gpu, normalised("layer", rows, depth, 6), {"x": normal(rows, depth)})
    assert kinds_of(library) == ["gemv"]


@pytest.mark.parametrize("rows", [1, 7])
def test_verify_follows_a_normalisation_in_either_kernel(rows):
    model = normalised("layer", "n", 24, 10)
    onnx.save(model, "model.onnx")
    model.graph.initializer[-1].raw_data = normal(10, 24).tobytes()
    onnx.save(model, "other.onnx")
    cli("model.onnx", "--target=cuda", "--gpu=sm_90", env=EMULATED)
    words = ["model.so", "--dim", f"n={rows}"]
    cli("verify", "model.onnx", *words, env=EMULATED)
    assert "MatMul" in cli("verify", "other.onnx", *words, env=EMULATED, status=1).stdout


def test_queries_keys_and_values_are_one_product(gpu):
    model = model_with(
        """g (float[n, 32] x) => (float[n, 24] y) {
          q = Gemm(x, wq, bq)
          scaled = Mul(q, scale)
          k = MatMul(x, wk)
          v = Gemm(x, wv, bv)
          turned = Transpose(k)
          scores = MatMul(scaled, turned)
          weights = Softmax(scores)
          y = MatMul(weights, v)
        }""",
        wq=normal(32, 16, scale=0.2),
        wk=normal(16, 32, scale=0.2).T.copy(),
        wv=normal(32, 24),
        bq=normal(16),
        bv=normal(24),
        scale=np.float32(0.3),
    )
    library = compare(gpu, model, *({"x": normal(rows, 32)} for rows in (2, 19)))
    assert kinds_of(library) == ["matmul", "attention"]


# Two layers, and the embedding, the angles, two for the mask, and the logits.
LLAMA_LAUNCHES = 2 * 6 + 5


def test_a_layer_of_a_decoder_is_six_launches(gpu):
    """Norm and QKV; rotation and append; attention; output; norm and gates; down."""
    library = build(LLAMA, gpu="sm_90")
    _, cache = in_one_run(3)
    inputs = feed(3, 4) | dict(zip(CACHE, cache, strict=True))
    session = onnx2so.load(library)
    assert_allclose(gpu.run(session, inputs)[0], in_one_run(4)[0][:, 3:], atol=1e-4)
    assert launches(gpu, session, inputs) <= LLAMA_LAUNCHES


def test_a_cache_that_is_state_takes_no_launch_to_copy_into(gpu):
    session = onnx2so.load(build(LLAMA, gpu="sm_90", state="auto"))
    session.run(None, feed(0, 3))
    assert launches(gpu, session, feed(3, 4)) <= LLAMA_LAUNCHES
    assert_allclose(list(session.read_state().values()), in_one_run(4)[1], atol=1e-4)
