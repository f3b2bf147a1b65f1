"""`--precision` on a CPU, and MatMulNBits's `accuracy_level`, beside NumPy in float64."""

import platform
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from models.data_sets import data_sets, read_tensors
from tests.end_to_end.schedules import RANDOM, model_of, normal
from tests.end_to_end.support import EXPORTS, cli, oracle, report

# Every x86-64 multiplies pairs of 16-bit integers, and no AArch64 does.
HAS_WORDS = platform.machine() == "x86_64"
CPUS = ["native", "x86-64"] if HAS_WORDS else ["native"]


def to_tf32(x):
    return ((x.view("u4") + 0x1000) & np.uint32(0xFFFFE000)).view("f").astype("d")


def error_of(found, exact, axis=None):
    return np.max(np.linalg.norm(found - exact, axis=axis) / np.linalg.norm(exact, axis=axis))


def rounding(model, cpu="native", precision="tf32", kind="matmul", threads=2):
    """A function of the inputs, after a check that its kernels of that kind are in integers."""
    library = onnx2so.compile(model, "model.so", cpu=cpu, precision=precision)
    plans = [k["plan"] for k in report("inspect", library)["kernels"] if k["kind"] == kind]
    assert any("pmaddwd" in plan or "vpdpwssd" in plan for plan in plans) == HAS_WORDS
    session = onnx2so.load(library, threads=threads)
    return lambda **feed: session.run(None, feed)[0]


def dense(w):
    return model_of(f"g (float[m, {len(w)}] x) => (y) {{ y = MatMul(x, w) }}", w=w)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("depth", "columns"), [(96, 200), (1000, 130), (3072, 144)])
def test_a_matmul_is_as_accurate_as_tf32(cpu, depth, columns):
    w = normal(depth, columns)
    run = rounding(dense(w), cpu)
    for rows in (1, 2, 7, 130):
        x = normal(rows, depth)
        exact = x.astype("d") @ w
        assert error_of(run(x=x), exact) <= 1.2 * error_of(to_tf32(x) @ to_tf32(w), exact)


@pytest.mark.parametrize(("weights", "bound"), [("f32", 0.015), ("int4", 0.11)])
def test_bytes_for_a_step_or_a_prompt(weights, bound):
    w = normal(512, 320)
    library = onnx2so.compile(dense(w), "model.so", precision="int8", weights=weights)
    session = onnx2so.load(library, threads=2)
    x = normal(40, 512)
    (whole,) = session.run(None, {"x": x})
    assert error_of(whole, x.astype("d") @ w) < bound
    for rows in (1, 2, 3, 8, 9):
        assert error_of(session.run(None, {"x": x[:rows]})[0], whole[:rows]) < 1e-6


def test_weights_take_half_the_room():
    w = normal(1024, 1024)
    rounding(dense(w))
    assert Path("model.so").stat().st_size < (0.55 if HAS_WORDS else 1.05) * w.nbytes


def test_the_largest_sums_do_not_overflow():
    w = np.ones((1280, 160), "f") * RANDOM.choice([-1, 1], 160).astype("f")
    w[1:, :80] = 0
    x = np.stack([np.ones(1280, "f"), -np.eye(1280, dtype="f")[0]])
    np.testing.assert_allclose(rounding(dense(w))(x=x), x @ w, rtol=1e-3)


def test_raw_features_of_any_scale_meet_their_weights():
    scales = (10 ** RANDOM.uniform(-5, 5, 256)).astype("f")
    w, x = normal(256, 192) / scales[:, None], normal(20, 256) * scales
    assert error_of(rounding(dense(w))(x=x), x.astype("d") @ w, axis=1) < 4e-4


def test_no_row_changes_another():
    w, x = normal(256, 192), normal(40, 256)
    run = rounding(dense(w))
    before = run(x=x)
    for row, factor in {3: 0, 5: 1e-30, 8: 1e30, 13: 1e-18, 14: 1e17}.items():
        x[row] *= np.float32(factor)
    x[20, 7], x[21, 9], x[22, :2] = np.nan, np.inf, [np.inf, -np.inf]
    found = run(x=x)
    with np.errstate(invalid="ignore"):
        exact = x.astype("d") @ w
    assert_array_equal(found[[3, 20, 21, 22]], exact[[3, 20, 21, 22]])
    assert error_of(found[[5, 8, 13, 14]], exact[[5, 8, 13, 14]], axis=1) < 4e-4
    others = np.setdiff1d(range(40), [3, 5, 8, 13, 14, 20, 21, 22])
    assert_array_equal(found[others], before[others])


@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((144, 80, 1, 1), "group = 1"),
        ((96, 20, 5, 3), "pads = [2, 1, 0, 1], strides = [2, 1]"),
        ((96, 64, 3, 3), "pads = [1, 1, 1, 1]"),
    ],
)
def test_convolutions(filters, attributes):
    model = model_of(
        f"g (float[b, {filters[1]}, h, w] x) => (y) {{ y = Conv<{attributes}>(x, f) }}",
        f=normal(*filters),
    )
    run, theirs = rounding(model, kind="conv"), oracle(model.SerializeToString())
    for size in [(5, 3), (19, 26)]:
        x = normal(2, filters[1], *size)
        assert error_of(run(x=x), theirs.run(None, {"x": x})[0]) < 6e-4
    x[1, 3, 8, 9] = np.inf
    assert_array_equal(np.isfinite(run(x=x)), np.isfinite(theirs.run(None, {"x": x})[0]))


def attention(depth, columns):
    return model_of(
        f"""g (float[b, m, {depth}] q, float[b, {depth}, n] k, float[b, n, {columns}] v,
               float[m, n] mask) => (y) {{
          scores = MatMul(q, k)  logits = Add(scores, mask)
          weights = Softmax(logits)  y = MatMul(weights, v) }}"""
    )


def attend(q, k, v, mask):
    logits = q.astype("d") @ k + mask
    terms = np.exp(logits - logits.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True) @ v


def heads(m, n, depth=64, columns=64):
    causal = np.arange(n) <= np.arange(m)[:, None] + max(n - m, 0)
    return {
        "q": normal(2, m, depth) / 4,
        "k": normal(2, depth, n),
        "v": normal(2, n, columns),
        "mask": np.where(causal, 0, -np.inf).astype("f"),
    }


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (26, 83)])
def test_both_products_of_an_attention(cpu, depth, columns):
    run = rounding(attention(depth, columns), cpu, kind="attention")
    for m, n in [(2, 9), (16, 1), (17, 17), (50, 301), (200, 129)]:
        feed = heads(m, n, depth, columns)
        assert error_of(run(**feed), attend(**feed)) < 3e-4


def test_an_attention_is_safe_from_what_it_masks_and_from_sinks():
    run, feed = rounding(attention(64, 64), kind="attention"), heads(40, 200)
    feed["mask"][:, 5:9] = -np.inf
    feed["v"][:, 5:9] *= 1e6
    feed["k"][:, :, 5:9] *= 1e6
    feed["mask"][:, 0] = 18
    feed["v"][:, 0] *= 1e-4
    assert error_of(run(**feed), attend(**feed), axis=-1) < 1e-3


@pytest.mark.parametrize(
    ("name", "change"),
    [("v", 1e-25), ("v", 1e30), ("v", np.inf), ("q", np.nan), ("k", np.nan), ("q", 0), ("v", 0)],
)
def test_an_attention_with_extreme_operands(name, change):
    run, feed = rounding(attention(64, 64), kind="attention"), heads(30, 30)
    feed["mask"][:] = 0
    before = run(**feed)
    feed[name][0, slice(None) if np.isfinite(change) else 3] *= np.float32(change)
    with np.errstate(invalid="ignore"):
        found, exact = run(**feed), attend(**feed)
    finite = np.isfinite(exact[0])
    assert_array_equal(found[0][~finite], exact[0][~finite])
    limit = 1e-3 * np.abs(exact[0][finite]).max(initial=0)
    np.testing.assert_allclose(found[0][finite], exact[0][finite], rtol=0, atol=limit)
    assert_array_equal(found[1], before[1])


def test_a_recurrent_layer_gives_the_same_bits_on_any_threads():
    model = model_of(
        "g (float[t, b, 96] x) => (y) { y = LSTM<hidden_size = 256>(x, w, r) }",
        w=normal(1, 1024, 96) / 10,
        r=normal(1, 1024, 256) / 16,
    )
    x = normal(20, 9, 96)
    found = rounding(model, threads=1)(x=x)
    assert error_of(found, oracle(model.SerializeToString()).run(None, {"x": x})[0]) < 4e-4
    assert_array_equal(found, rounding(model, threads=3)(x=x))


def test_a_float16_model_needs_no_flag():
    w, x = normal(256, 256, dtype="f2"), normal(9, 256, dtype="f2")
    model = model_of("g (float16[m, 256] x) => (y) { y = MatMul(x, w) }", w=w)
    assert error_of(rounding(model, precision="f32")(x=x), x.astype("d") @ w) < 4e-4


def test_a_float16_models_tied_embedding_is_stored_once():
    table = normal(4000, 256, dtype="f2")
    graph = "g (int64[n] ids) => (y) { x = Gather(t, ids)  w = Transpose(t)  y = MatMul(x, w) }"
    library = onnx2so.compile(model_of(graph, t=table), "model.so", cpu="native")
    assert library.stat().st_size < 1.1 * table.nbytes


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 128), (8, 32), (2, 64)])
def test_accuracy_level_4_rounds_each_block_of_the_input_to_bytes(bits, block, has_zeros):
    codes = RANDOM.integers(0, 2**bits, (70, 256 // block, block), "u1")
    zeros = RANDOM.integers(0, 2**bits, (70, 256 // block, 1)).astype("f")
    scales, fields = normal(70, 256 // block), codes.reshape(70, 256 // block, -1, 8 // bits)
    w = (codes - (zeros if has_zeros else 2.0 ** (bits - 1))) * scales[..., None].astype("d")
    model = model_of(
        f"""g (float[m, 256] x) => (y) {{ y = com.microsoft.MatMulNBits<K = 256, N = 70,
          bits = {bits}, block_size = {block}, accuracy_level = 4>(x, b, s{", z" * has_zeros})
        }}""",
        b=(fields << bits * np.arange(8 // bits)).sum(-1).astype("u1"),
        s=scales,
        **({"z": zeros.ravel()} if has_zeros else {}),
    )
    session = onnx2so.load(onnx2so.compile(model, "model.so", cpu="native"))
    for rows in (1, 2, 31):
        # Each block holds 127, so its step is 1.
        x = RANDOM.integers(-127, 128, (rows, 256)).astype("f")
        x[:, ::block] = 127
        (found,) = session.run(None, {"x": x + np.float32(0.25) * (np.abs(x) < 127)})
        assert error_of(found, x @ w.reshape(70, 256).T) < 1e-5


@pytest.mark.parametrize(("precision", "change"), [("tf32", 1.1), ("bf16", 1.5)])
def test_verify_allows_for_the_precision_and_no_more(precision, change):
    weights = {"a": normal(256, 256) / 16, "b": normal(256, 192) / 16}
    graph = "g (float[m, 256] x) => (y) { h = MatMul(x, a)  r = Tanh(h)  y = MatMul(r, b) }"
    onnx.save(model_of(graph, **weights), "model.onnx")
    cli("model.onnx", f"--precision={precision}")
    cli("verify", "model.onnx", "model.so")
    cli("verify", "model.onnx", "model.so", "--against=onnxruntime")
    for name, value in weights.items():
        onnx.save(model_of(graph, **{**weights, name: value * np.float32(change)}), "model.onnx")
        cli("verify", "model.onnx", "model.so", status=1)


@pytest.mark.parametrize("name", ["bert_legacy", "cnn_legacy", "llama", "lstm"])
def test_real_architectures(name):
    library = onnx2so.compile(EXPORTS / name / "model.onnx", "model.so", precision="tf32")
    ours, theirs = onnx2so.load(library), oracle(EXPORTS / name / "model.onnx")
    for data_set in data_sets(EXPORTS / name):
        feed = read_tensors(data_set, "input")
        for found, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert error_of(found.ravel(), wanted.ravel()) < 1e-3
