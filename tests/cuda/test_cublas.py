"""--offload cublas, on the stand-in for cuBLASLt, against onnxruntime and NumPy."""

import ctypes
import re
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx2so
from onnx2so import transform
from tests.cuda.support import EMULATED, STAND_INS, Tensor, build, model_with
from tests.cuda.toolkit import check_against_headers, in_toolkit
from tests.end_to_end import test_kv_cache
from tests.end_to_end.support import EXPORTS, cli, oracle, report

FLOAT32, FLOAT16, BFLOAT16 = 0, 2, 14
COMPUTE_FLOAT32, COMPUTE_TF32 = 68, 77


class Controls(ctypes.Structure):
    """That of emulator/cublas.cpp."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in [
            "finds_algorithms",
            "handles_made",
            "heuristics_asked",
            "matmuls_queued",
            "operand_type",
            "compute_type",
            "stream",
        ]
    )


@pytest.fixture(autouse=True)
def cublas(gpu):
    """Once the stand-in is loaded, libraries in this process find that one."""
    controls = Controls.in_dll(ctypes.CDLL(str(STAND_INS / "libcublasLt.so.13")), "cublasControls")
    memoryview(controls).cast("B")[:] = bytes(Controls(finds_algorithms=1))
    return controls


def noise(*shape, dtype="f"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def offloaded(model, **options):
    """The library, and for each step a region's patterns without their prefix, or "kernel"."""
    library = build(model, offload="cublas", **options)
    found = report("inspect", library)
    regions = {
        region["symbol"]: [each["pattern"].removeprefix("cublas.") for each in region["composites"]]
        for region in found["regions"]
    }
    assert {step["device"] for step in found["kernels"]} == {"gpu"}
    return library, [regions.get(step["name"], "kernel") for step in found["kernels"]]


def check(model, *feeds, tolerance=1e-5, **options):
    """One session runs inputs of each dictionary of shapes. Gives the steps."""
    library, steps = offloaded(model, **options)
    session, reference = onnx2so.load(library), oracle(model.SerializeToString())
    for shapes in feeds:
        feed = {name: noise(*shape) for name, shape in shapes.items()}
        for found, wanted in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            scale = np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale, strict=True)
    return steps


def mlp(element="float", dtype="f"):
    return model_with(
        f"""g ({element}[batch, seq, 12] x) => ({element}[batch, seq, 7] y) {{
          a = MatMul(x, up)
          b = Add(a, bias)
          c = Relu(b)
          y = MatMul(c, down)
        }}""",
        up=noise(12, 20, dtype=dtype),
        bias=noise(20, dtype=dtype),
        down=noise(20, 7, dtype=dtype),
    )


def test_a_chain_with_residuals_is_one_region():
    model = model_with(
        """g (float[n, 9] x) => (float[n, 9] y, float[n, 9] inner) {
          a = Gemm<alpha = 0.5, beta = 2.0, transB = 1>(x, w, bias)
          b = MatMul(a, w)
          inner = Relu(b)
          c = MatMul(inner, w)
          d = MatMul(c, wide)
          e = MatMul(d, narrow)
          f = Add(e, bias)
          g = Add(a, f)
          y = Relu(g)
        }""",
        w=noise(9, 9),
        wide=noise(9, 200),
        narrow=noise(200, 9),
        bias=noise(9),
    )
    steps = check(model, *({"x": (n, 9)} for n in [5, 1, 0, 40, 3]))
    assert steps == [
        ["matmul_scale_bias", "matmul_relu", "matmul", "matmul", "matmul_bias_sum_relu"]
    ]


def test_computed_batches_of_any_size_between_kernels():
    model = model_with(
        """g (float[b, 2, m, k] q, float[b, 2, n, k] keys) => (float[b, 2, m, n] y) {
          turned = Transpose<perm = [0, 1, 3, 2]>(keys)
          scores = MatMul(q, turned)
          scaled = Div(scores, root)
          y = Sigmoid(scaled)
        }""",
        root=np.float32(8),
    )
    sizes = [(3, 5, 7, 3), (1, 1, 1, 1), (2, 4, 8, 0), (2, 4, 0, 8), (0, 2, 2, 2), (2, 16, 8, 4)]
    feeds = ({"q": (b, 2, m, k), "keys": (b, 2, n, k)} for b, m, n, k in sizes)
    assert check(model, *feeds) == ["kernel", ["matmul_scale"], "kernel"]


def test_a_long_batch_and_an_empty_sum_get_their_epilogue(cublas):
    model = model_with(
        """g (float[b, 1, k] x, float[b, k, 3] w, float[b, 1, 3] r) => (float[b, 1, 3] y) {
          product = MatMul(x, w)
          biased = Add(product, bias)
          y = Add(biased, r)
        }""",
        bias=noise(3),
    )
    sizes = [(70001, 1), (65536, 2), (5, 0)]
    feeds = ({"x": (b, 1, k), "w": (b, k, 3), "r": (b, 1, 3)} for b, k in sizes)
    assert check(model, *feeds) == [["matmul_bias_sum"]]
    assert cublas.matmuls_queued == 3 + 2 + 1


SPELT_OUT = """
  cube = Pow(a, three) small = Mul(cube, {}) sum = Add(a, small) inner = Mul(sum, slope)
  t = Tanh(inner) gate = Add(t, one) halved = Mul(a, half) y = Mul(halved, gate)"""


@pytest.mark.parametrize(
    ("epilogue", "steps"),
    [
        ('y = Gelu<approximate = "tanh">(a)', [["matmul_gelu"]]),
        (SPELT_OUT.format("cubic"), [["matmul_gelu"]]),
        (SPELT_OUT.format("other"), [["matmul"], "kernel"]),
        ("y = Gelu(a)", [["matmul"], "kernel"]),
        ("y = Mul(a, columns)", [["matmul"], "kernel"]),
        ("y = Add(a, rows)", [["matmul"], "kernel"]),
    ],
)
def test_it_takes_only_the_epilogues_that_it_has(epilogue, steps):
    numbers = {"three": 3, "one": 1, "half": 0.5, "slope": np.sqrt(2 / np.pi)}
    numbers |= {"cubic": 0.044715, "other": 0.0447}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    weights |= {"w": noise(6, 4), "columns": noise(4), "rows": noise(4, 1)}
    used = {name: value for name, value in weights.items() if name in f"w {epilogue}"}
    graph = f"g (float[4, 6] x) => (float[4, 4] y) {{ a = MatMul(x, w) {epilogue} }}"
    assert check(model_with(graph, **used), {"x": (4, 6)}) == steps


@pytest.mark.parametrize(
    ("precision", "types", "tolerance", "steps"),
    [
        ("f32", (FLOAT32, COMPUTE_FLOAT32), 1e-6, [["matmul_bias_relu", "matmul"]]),
        ("tf32", (FLOAT32, COMPUTE_TF32), 2e-3, [["matmul_bias_relu", "matmul"]]),
        ("f16", (FLOAT16, COMPUTE_FLOAT32), 2e-3, ["kernel", ["matmul_bias_relu_f16", "matmul"]]),
        (
            "bf16",
            (BFLOAT16, COMPUTE_FLOAT32),
            2e-2,
            ["kernel", ["matmul_bias_relu_bf16", "matmul"]],
        ),
    ],
)
def test_the_types_follow_the_precision(cublas, precision, types, tolerance, steps):
    assert check(mlp(), {"x": (2, 3, 12)}, tolerance=tolerance, precision=precision) == steps
    assert (cublas.operand_type, cublas.compute_type) == types


@pytest.mark.parametrize(
    ("element", "dtype", "precision", "steps"),
    [
        ("float16", np.float16, "f16", [["matmul_bias_relu_f16", "matmul_f16"]]),
        ("bfloat16", ml_dtypes.bfloat16, "bf16", [["matmul_bias_relu_bf16", "matmul_bf16"]]),
        # What lies between the two is not rounded, so the second is a product of float32.
        ("float16", np.float16, "f32", [["matmul_bias_relu", "matmul"], "kernel"]),
    ],
)
def test_models_of_16_bits(cublas, element, dtype, precision, steps):
    model = mlp(element, dtype)
    library, found = offloaded(model, precision=precision)
    assert found == steps
    x = noise(3, 1, 12, dtype=dtype)
    up, bias, down = (onnx.numpy_helper.to_array(w).astype("d") for w in model.graph.initializer)
    wanted = np.maximum(x.astype("d") @ up + bias, 0) @ down
    (y,) = onnx2so.load(library).run(None, {"x": x})
    assert y.dtype == dtype
    bound = 2 * float(ml_dtypes.finfo(dtype).eps) * np.abs(wanted).max()
    np.testing.assert_allclose(y.astype("d"), wanted, rtol=0, atol=bound)
    # As in onnx2so's own kernels, a product of the model's unrounded halves runs in TF32.
    assert cublas.compute_type == (COMPUTE_TF32 if precision == "f32" else COMPUTE_FLOAT32)


def test_a_residual_stays_in_float32():
    model = model_with(
        """g (float[5, 8] x) => (float[5, 8] y) {
          a = MatMul(x, w)
          b = Add(a, x)
          y = MatMul(b, w)
        }""",
        w=noise(8, 8),
    )
    steps = check(model, {"x": (5, 8)}, tolerance=2e-3, precision="f16")
    assert steps == ["kernel", ["matmul_sum"], "kernel", ["matmul"]]


def test_a_region_in_a_loop():
    model = model_with(
        """g (float[t, 3, 5] xs, float[3, 5] first) => (float[3, 5] last, float[t, 3, 5] all) {
          last, all = Scan<num_scan_inputs = 1, body = step (float[3, 5] h, float[3, 5] x)
              => (float[3, 5] next, float[3, 5] shown) {
            a = MatMul(h, w)
            next = Add(a, x)
            shown = MatMul(next, w)
          }>(first, xs)
        }""",
        w=noise(5, 5) / 2,
    )
    assert ["matmul_sum", "matmul"] in check(model, {"xs": (3, 3, 5), "first": (3, 5)})


def two_regions():
    return model_with(
        """g (float[n, 8] x) => (float[n, 8] y) {
          a = MatMul(x, w)
          b = Sigmoid(a)
          y = MatMul(b, w)
        }""",
        w=noise(8, 8),
    )


def test_it_works_on_the_callers_stream_and_device_and_plans_only_for_new_shapes(gpu, cublas):
    stream = ctypes.c_void_p()
    gpu.call("cuStreamCreate", ctypes.byref(stream), 0, device=1)
    session = onnx2so.load(offloaded(two_regions())[0], device=1, stream=stream.value)
    uploaded, downloaded = gpu.controls.bytes_uploaded, gpu.controls.bytes_downloaded
    graphs = gpu.controls.graphs_made
    for rows, asked in [(4, 2), (6, 4)]:
        x, y = (Tensor(gpu, noise(rows, 8), device=1) for _ in range(2))
        uploaded += 2 * x.array.nbytes
        for _ in range(3):
            session.run(None, {"x": x}, out={"y": y})
        assert cublas.heuristics_asked == asked
    assert (gpu.controls.bytes_uploaded, gpu.controls.bytes_downloaded) == (uploaded, downloaded)
    assert (cublas.matmuls_queued, cublas.handles_made, cublas.stream) == (12, 1, stream.value)
    assert gpu.controls.graphs_made == graphs
    w = noise(8, 8)
    np.testing.assert_allclose(y.numpy(), 1 / (1 + np.exp(-x.array @ w)) @ w, atol=1e-5)
    del session
    gpu.call("cuStreamDestroy_v2", stream, device=1)


def test_a_run_waits_once_and_the_kernel_after_a_region_does_not_start_early(gpu):
    x, y = Tensor(gpu, noise(4, 8)), Tensor(gpu, noise(4, 8))
    graph = "g (float[4, 8] x) => (float[4, 8] y) { y = MatMul(x, w) }"
    for model in [two_regions(), model_with(graph, w=noise(8, 8))]:
        run = partial(onnx2so.load(offloaded(model)[0]).run, None, {"x": x}, out={"y": y})
        run()
        assert (gpu.counting("waits", run), gpu.counting("kernels_run_early", run)) == (1, 0)


def test_a_failure_says_why_and_leaves_the_session_usable(gpu, cublas):
    session, feed = onnx2so.load(offloaded(mlp())[0]), {"x": noise(2, 3, 12)}
    cublas.finds_algorithms = 0
    with pytest.raises(onnx2so.RunError, match=r"\[1, 6, 12\] by 20 columns: not supported"):
        session.run(None, feed)
    cublas.finds_algorithms, room = 1, gpu.controls.free_bytes
    gpu.controls.free_bytes = 1000
    with pytest.raises(onnx2so.RunError, match=r"matmuls need \d+ bytes on the GPU"):
        session.run(None, feed)
    gpu.controls.free_bytes = room
    (wanted,) = oracle(mlp().SerializeToString()).run(None, feed)
    np.testing.assert_allclose(session.run(None, feed)[0], wanted, atol=1e-4)


def test_only_a_library_that_offloads_needs_cublaslt():
    onnx.save(mlp(), "model.onnx")
    assert "needs the target 'cuda'" in cli("model.onnx", "--offload=cublas", status=2).stderr
    flags = ["--target=cuda", "--offload=cublas"]
    cli("model.onnx", *flags, "-o", "arm.so", "--arch=aarch64", env=EMULATED)
    cli("model.onnx", *flags, env=EMULATED)
    for version in (12, 13):
        Path(f"libcublasLt.so.{version}").write_text("not a library")
    without = EMULATED | {"LD_LIBRARY_PATH": f"{Path.cwd()}:{STAND_INS}"}
    assert "needs cuBLASLt" in cli("bench", "model.so", env=without, status=1).stderr

    assert b"cublasLt" not in build(mlp()).read_bytes()


@pytest.mark.parametrize(
    ("element", "dtype", "name"), [("double", "d", "f64"), ("int32", "i", "i32")]
)
def test_other_types_are_left_out(element, dtype, name):
    found = report("inspect", build(mlp(element, dtype), offload="cublas"))
    reasons = {node["reason"] for node in found["left_out"] if node["type"] == "MatMul"}
    assert (found["regions"], reasons) == ([], {f"it works on {name}"})


def test_its_regions_survive_the_text_form():
    passes = [transform.FuseOpsByPattern("cublas"), transform.MergeCompositeFunctions()]
    text = str(transform.Sequential(passes)(onnx2so.import_model(mlp())))
    assert 'on_gpu backend "cublas"' in text
    assert str(onnx2so.Module.parse(text)) == text


@pytest.mark.parametrize("name", ["bert_dynamo", "llama", "lstm"])
def test_an_export_verifies(name):
    cli(
        "verify",
        EXPORTS / name / "model.onnx",
        "--target=cuda",
        "--offload=cublas",
        env=EMULATED,
    )


@pytest.mark.parametrize("level", [0, 3])
def test_a_decoder_with_its_cache(level):
    session = onnx2so.load(
        build(test_kv_cache.LLAMA, state="auto", offload="cublas", opt_level=level)
    )
    steps = [session.run(None, test_kv_cache.feed(*span))[0] for span in [(0, 5), (5, 6), (6, 9)]]
    np.testing.assert_allclose(np.concatenate(steps, 1), test_kv_cache.in_one_run(9)[0], atol=1e-4)


DECLARATIONS = """
#include <cublasLt.h>
#include "codegen/offload/cublas/api.h"
using namespace onnx2so::codegen::cublas;

template <class Theirs, class Ours>
constexpr bool kAlike =
    sizeof(Theirs) == sizeof(Ours) && __is_pointer(Theirs) == __is_pointer(Ours);
template <class TheirResult, class... Theirs, class OurResult, class... Ours>
constexpr bool alike(TheirResult (*)(Theirs...), OurResult (*)(Ours...)) {
  return (kAlike<TheirResult, OurResult> && ... && kAlike<Theirs, Ours>);
}
#define COMPARE(Result, name, ...) static_assert(alike(name, Api().name));
ONNX2SO_CUBLAS_FUNCTIONS(COMPARE)

static_assert(kSuccess == CUBLAS_STATUS_SUCCESS && kNotSupported == CUBLAS_STATUS_NOT_SUPPORTED);
static_assert(kFloat32 == CUDA_R_32F && kFloat16 == CUDA_R_16F && kBFloat16 == CUDA_R_16BF);
static_assert(kComputeFloat32 == CUBLAS_COMPUTE_32F);
static_assert(kComputeTf32 == CUBLAS_COMPUTE_32F_FAST_TF32);
static_assert(kNoEpilogue == CUBLASLT_EPILOGUE_DEFAULT && kBias == CUBLASLT_EPILOGUE_BIAS);
static_assert(kRelu == CUBLASLT_EPILOGUE_RELU && (kRelu | kBias) == CUBLASLT_EPILOGUE_RELU_BIAS);
static_assert(kGelu == CUBLASLT_EPILOGUE_GELU && (kGelu | kBias) == CUBLASLT_EPILOGUE_GELU_BIAS);
static_assert(kReduceInComputeType == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

static_assert(sizeof(Algorithm) == sizeof(cublasLtMatmulAlgo_t));
static_assert(sizeof(Choice) == sizeof(cublasLtMatmulHeuristicResult_t));
#define SAME(ours, theirs) \\
  static_assert(offsetof(Choice, ours) == offsetof(cublasLtMatmulHeuristicResult_t, theirs));
SAME(algorithm, algo) SAME(workspaceBytes, workspaceSize) SAME(status, state)

template <class Value>
constexpr bool is(Attribute<Value> ours, int theirs) { return ours.number == theirs; }
"""

ATTRIBUTES = {
    "kEpilogue": "MATMUL_DESC_EPILOGUE",
    "kBiasPointer": "MATMUL_DESC_BIAS_POINTER",
    "kBatchCount": "MATRIX_LAYOUT_BATCH_COUNT",
    "kBatchStride": "MATRIX_LAYOUT_STRIDED_BATCH_OFFSET",
    "kMostWorkspaceBytes": "MATMUL_PREF_MAX_WORKSPACE_BYTES",
    "kReductionSchemes": "MATMUL_PREF_REDUCTION_SCHEME_MASK",
    **{f"kAlignmentOf{name}": f"MATMUL_PREF_MIN_ALIGNMENT_{name}_BYTES" for name in "ABCD"},
}


def test_it_declares_cublaslt_as_the_header_does():
    """Only the comment on an attribute gives the type of its value."""
    header, source = in_toolkit("include/cublasLt.h").read_text(), DECLARATIONS
    for ours, theirs in ATTRIBUTES.items():
        comment = header[: header.index(f"\n  CUBLASLT_{theirs} =")].rpartition("/**")[2]
        value = re.search(r"(u?int\d+_t|const void \*), default", comment)[1]
        source += f"static_assert(is<{value}>({ours}, CUBLASLT_{theirs}));\n"
    check_against_headers(source)
