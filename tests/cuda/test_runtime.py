"""What a library does around its kernels: memory, graphs, streams, devices and errors."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.cuda.support import CUDA, CUDA_MANAGED, EMULATED, REAL, Tensor, build, model_with
from tests.end_to_end.support import cli, report

TABLE = np.arange(4000, dtype="f").reshape(500, 8)
LOOK_UP = model_with(
    """g (int64[n] ids, float[n, 8] x) => (float[n, 8] y) {
      [find] rows = Gather(table, ids)
      y = Add(rows, x)
    }""",
    table=TABLE,
)
# Sorts of 64-bit elements stay on the CPU.
MIXED = model_with(
    """g (double[n] x) => (double[3] y) <int64[1] many = {5}, int64[1] k = {3}> {
      [square] squares = Mul(x, x)
      [sift] sifted, origins = TopK(squares, many)
      [pick] top, places = TopK(sifted, k)
      [negate] y = Neg(top)
    }"""
)


def feed_of(count, start=0):
    return {"ids": np.arange(start, start + count), "x": np.full((count, 8), start, "f")}


def answer_to(feed):
    return TABLE[feed["ids"]] + feed["x"]


def expect_answer(session, feed):
    assert_array_equal(session.run(None, feed)[0], answer_to(feed))


@pytest.fixture
def library(gpu):
    return build(LOOK_UP)


def test_a_library_needs_only_glibc(library):
    needed = subprocess.check_output(["objdump", "-p", library], text=True).split("NEEDED")[1:]
    assert {entry.split()[0] for entry in needed} == {"libc.so.6", "libdl.so.2", "libpthread.so.0"}


def test_the_contexts_on_a_device_share_one_copy_of_the_weights(gpu, library):
    sessions = []

    def load(device):
        return gpu.counting(
            "bytes_uploaded", lambda: sessions.append(onnx2so.load(library, device=device))
        )

    assert [load(0), load(0), load(1)] == [TABLE.nbytes, 0, TABLE.nbytes]
    del sessions[0]
    with ThreadPoolExecutor() as pool:
        list(pool.map(expect_answer, sessions * 20, [feed_of(5, k) for k in range(40)]))


def test_shapes_that_come_again_replay_a_graph(gpu, library):
    session = onnx2so.load(library)
    for start, count in enumerate([9, 4, 9, 9, 4, 4, 5, 9]):
        expect_answer(session, feed_of(count, start))
    # One each for 9 and 4, and one that is updated for a size that is new.
    assert (gpu.controls.graphs_made, gpu.controls.graphs_run) == (3, 7)
    # A larger workspace lies elsewhere, and so many shapes push the first graphs out.
    for count in [400, 9, 9, *range(10, 40), 9, 9, 0, 0]:
        expect_answer(session, feed_of(count, count % 7))


def test_a_bad_index_is_an_ordinary_error_also_in_a_graph(library):
    session = onnx2so.load(library)
    for _ in range(3):
        with pytest.raises(onnx2so.RunError, match=r"an index is out of range.*'find' \(Gather\)"):
            session.run(None, feed_of(5, 496))
        expect_answer(session, feed_of(5))


@pytest.mark.parametrize("offset", [0, 8], ids=["in place", "misaligned"])
def test_tensors_on_the_gpu_never_touch_the_host(gpu, library, offset):
    session = onnx2so.load(library)
    for start in range(3):
        feed = feed_of(6, start)
        given = {name: Tensor(gpu, array, offset) for name, array in feed.items()}
        y = Tensor(gpu, np.zeros((6, 8), "f"), offset)
        gpu.controls.bytes_uploaded = gpu.controls.bytes_downloaded = 0
        assert session.run(None, given, out={"y": y}) == [y]
        assert gpu.controls.bytes_uploaded + gpu.controls.bytes_downloaded == 0
        assert_array_equal(y.numpy(), answer_to(feed))
    assert_array_equal(session.run(None, feed | {"x": given["x"]})[0], answer_to(feed))


@pytest.mark.parametrize("device_type", [CUDA, CUDA_MANAGED])
def test_a_run_follows_what_is_queued_on_the_callers_stream(gpu, library, device_type):
    stream, feed = c_void_p(), feed_of(6, 3)
    gpu.call("cuStreamCreate", byref(stream), 1)
    session = onnx2so.load(library, stream=stream.value)
    for _ in range(3):
        x = Tensor(gpu, feed["x"], stream=stream, device_type=device_type)
        assert_array_equal(session.run(None, feed | {"x": x})[0], answer_to(feed))
        assert x.streams_told == [stream.value]
    del session
    gpu.call("cuStreamDestroy_v2", stream)


def test_managed_memory_is_the_gpus_and_is_never_read_as_the_hosts(gpu):
    graph = "g (float[4] x, float[4] h) => (y, next) { next = Add(h, x)  y = Neg(next) }"
    session = onnx2so.load(build(model_with(graph), state={"next": "h"}))
    x, y = (Tensor(gpu, np.ones(4, "f"), device_type=CUDA_MANAGED) for _ in range(2))
    session.run(None, {"x": x}, out={"y": y})
    assert_array_equal(y.numpy(), -1)
    assert x.streams_told == y.streams_told == [1]
    with pytest.raises(onnx2so.RunError, match="state 'h' must be in the host's memory"):
        session.set_state({"h": x})
    elsewhere = Tensor(gpu, np.ones(4, "f"), device=1, device_type=CUDA_MANAGED)
    with pytest.raises(onnx2so.RunError, match="not in the memory of the context's GPU"):
        session.run(None, {"x": elsewhere})


def test_a_wrong_tensor_on_the_gpu_is_refused(gpu, library):
    session, feed = onnx2so.load(library), feed_of(6)
    x = feed["x"]
    for inputs, out, cause in [
        ({"x": Tensor(gpu, x.astype("f2"))}, {}, "input 'x' must be float32, but is float16"),
        ({"x": Tensor(gpu, np.asfortranarray(x))}, {}, "must be contiguous"),
        (
            {"x": Tensor(gpu, x, device=1)},
            {},
            "input 'x' is not in the memory of the context's GPU",
        ),
        ({}, {"y": Tensor(gpu, x[:5])}, r"output 'y' must have the shape \[6, 8\]"),
        ({}, {"y": x}, "output 'y' overlaps input 'x'"),
        ({"x": (both := Tensor(gpu, x))}, {"y": both}, "output 'y' overlaps input 'x'"),
    ]:
        with pytest.raises(onnx2so.RunError, match=cause):
            session.run(None, feed | inputs, out=out)
    with pytest.raises(onnx2so.RunError, match="not compiled with --target=cuda"):
        onnx2so.load(onnx2so.compile(LOOK_UP, "cpu.so")).run(None, feed | {"x": both})
    expect_answer(session, feed)


def test_state_stays_on_the_gpu(gpu):
    model = model_with(
        """g (float[4] x, float[4] h) => (float[4] y, float[4] next) {
          next = Add(h, x)
          y = Neg(next)
        }"""
    )
    session, x = onnx2so.load(build(model, state={"next": "h"})), np.arange(4, dtype="f")
    for count in range(1, 7):
        assert_array_equal(session.run(None, {"x": x})[0], -count * x)
    assert (gpu.controls.bytes_downloaded, gpu.controls.graphs_made) == (6 * x.nbytes, 3)
    assert_array_equal(session.read_state()["h"], 6 * x)
    session.set_state({"h": -x})
    assert_array_equal(session.run(None, {"x": x})[0], 0)


def test_a_seed_gives_the_numbers_of_the_cpu(gpu):
    model = model_with("g () => (y) { y = RandomUniform<shape = [64]>() }")
    on_gpu = onnx2so.load(build(model), seed=9)
    on_cpu = onnx2so.load(onnx2so.compile(model, "cpu.so"), seed=9)
    for _ in range(2):
        for _ in range(3):
            assert_array_equal(on_gpu.run(None, {}), on_cpu.run(None, {}))
        on_gpu.reset_state()
        on_cpu.reset_state()


@pytest.mark.parametrize(("capability", "uses_ptx"), [(80, 0), (89, 0), (90, 0), (120, 1)])
def test_a_later_gpu_takes_the_ptx(gpu, library, capability, uses_ptx):
    gpu.controls.capability = capability
    expect_answer(onnx2so.load(library), feed_of(3))
    assert gpu.controls.ptx_modules_loaded == uses_ptx


@pytest.mark.parametrize(
    ("control", "value", "device", "cause"),
    [
        ("devices", 0, 0, "needs an NVIDIA GPU, and the driver finds none"),
        ("devices", 2, 2, "no GPU with the number"),
        ("capability", 75, 0, "older than those that the library was compiled for"),
        ("free_bytes", 1000, 0, "no room for the weights"),
    ],
)
def test_a_machine_that_cannot_run_it_says_why(gpu, library, control, value, device, cause):
    setattr(gpu.controls, control, value)
    with pytest.raises(onnx2so.LoadError, match=cause):
        onnx2so.load(library, device=device)


def test_a_full_gpu_leaves_the_session_usable(gpu, library):
    session = onnx2so.load(library)
    gpu.controls.free_bytes = 2000
    with pytest.raises(onnx2so.RunError, match=r"the workspace needs \d+ bytes on the GPU"):
        session.run(None, feed_of(400))
    expect_answer(session, feed_of(3))


def test_without_a_driver_or_a_toolkit_the_error_says_what_is_missing(library):
    hidden = REAL | {"CUDA_VISIBLE_DEVICES": "", "ONNX2SO_NVRTC": "./absent.so"}
    onnx.save(LOOK_UP, "model.onnx")
    for words in [("bench", library), ("run", "model.onnx", "--target=cuda")]:
        assert "the target 'cuda' needs" in (error := cli(*words, status=1, env=hidden).stderr)
        assert "NVIDIA" in error
    error = cli("model.onnx", "--target=cuda", status=1, env=hidden).stderr
    assert "install the CUDA Toolkit" in error
    assert (
        "KERNEL(elementwise_0"
        in cli("model.onnx", "--target=cuda", "--emit=cuda", env=hidden).stdout
    )


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--gpu sm_90", 2, "needs the target 'cuda'"),
        ("--emit cuda", 2, "only the target 'cuda'"),
        ("--target cuda --gpu sm_75", 2, "from sm_80 up, not 'sm_75'"),
        ("--target cuda --precision f8", 2, "f32, tf32, f16, bf16 or int8"),
        ("--target cuda --gpu sm_99", 1, "does not know sm_99"),
    ],
)
def test_wrong_options(flags, status, cause):
    onnx.save(LOOK_UP, "model.onnx")
    assert cause in cli("model.onnx", *flags.split(), status=status, env=EMULATED).stderr


def test_serial_work_stays_on_the_cpu_with_one_copy_each_way(gpu):
    library = build(MIXED, cpu="portable")
    kernels = report("inspect", library)["kernels"]
    devices = {node["name"]: kernel["device"] for kernel in kernels for node in kernel["nodes"]}
    assert devices == {"square": "gpu", "sift": "cpu", "pick": "cpu", "negate": "gpu"}
    session, x = onnx2so.load(library), np.arange(50, dtype="d")
    gpu.controls.bytes_uploaded = 0
    assert_array_equal(session.run(None, {"x": x})[0], -(x * x)[:-4:-1])
    assert gpu.controls.bytes_uploaded == gpu.controls.bytes_downloaded == x.nbytes + 24


def test_verify_looks_inside_a_mixed_library():
    onnx.save(MIXED, "model.onnx")
    cli("model.onnx", "--target=cuda", env=EMULATED)
    assert report("verify", "model.onnx", "model.so", "--dim=n=9", env=EMULATED)["passed"]
    other = onnx.ModelProto.FromString(MIXED.SerializeToString())
    other.graph.node[-1].op_type = "Abs"
    onnx.save(other, "model.onnx")
    (check,) = report("verify", "model.onnx", "model.so", status=1, env=EMULATED)["checks"]
    assert check["divergence"]["kernel"]["nodes"] == [{"name": "negate", "type": "Neg"}]


def test_the_interpreter_runs_on_the_gpu():
    """Only a GPU's tensor cores would round the weights."""
    weights = np.full((64, 64), 1 + 2**-12, "f")
    graph = "g (float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, w) }"
    onnx.save(model_with(graph, w=weights), "model.onnx")
    np.save("x.npy", np.ones((64, 64), "f"))
    for precision, expected in [("f32", 64 + 2**-6), ("tf32", 64)]:
        flags = ["--target=cuda", f"--precision={precision}", "-i", "x.npy", "-o", "."]
        cli("run", "model.onnx", *flags, env=EMULATED)
        assert_array_equal(np.load("output_0.npy"), np.full((64, 64), expected, "f"))
