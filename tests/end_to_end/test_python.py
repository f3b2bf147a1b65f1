"""The Python package."""

import gc
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.end_to_end.support import oracle, parse_model, report


def load_graph(graph):
    return onnx2so.load(onnx2so.compile(parse_model(graph), "model.so"))


@pytest.fixture
def session(library):
    return onnx2so.load(library, threads=2)


def test_compile_takes_the_options_of_the_command_line(model, feed, answer):
    path = onnx2so.compile(
        str(model),
        "small.so",
        target="llvm",
        opt_level=1,
        dims={"batch": 4},
        bind={"shift": feed.pop("shift")},
        outputs=["product", "y"],
        name="scorer",
    )
    assert path == Path("small.so")
    assert "scorer_entry" in Path("small.h").read_text()
    assert report("inspect", path)["build"]["opt_level"] == 1
    assert_array_equal(onnx2so.load(path).run(None, feed), [answer - 1, answer])

    onnx2so.compile(model, path, shapes={"x": (4, 3)}, bind={"shift": 1.0})
    assert_array_equal(onnx2so.load(path).run(["y"], feed), [answer])
    onnx2so.compile(model, path, dims={"batch": (2, 9)})
    assert report("inspect", path)["dims"] == {"batch": {"min": 2, "max": 9}}


def test_compile_errors(model):
    with pytest.raises(onnx2so.CompileError, match=r"^absent\.onnx: error: "):
        onnx2so.compile("absent.onnx", "model.so")
    with pytest.raises(onnx2so.CompileError, match="Frobnicate"):
        load_graph("m (float[2] x) => (float[2] y) { y = com.example.Frobnicate(x) }")
    for options in [{"opt_level": 4}, {"target": "tpu"}, {"dims": {"batch": (3, 2)}}]:
        with pytest.raises(ValueError, match=r"level|tpu|batch"):
            onnx2so.compile(model, "model.so", **options)
    with pytest.raises(TypeError, match="ModelProto"):
        onnx2so.compile(42, "model.so")
    assert not list(Path().iterdir())


def test_load_errors(model):
    with pytest.raises(onnx2so.LoadError, match="not a shared library"):
        onnx2so.load(model)
    with pytest.raises(onnx2so.LoadError, match="not a library that onnx2so compiled"):
        onnx2so.load(np._core._multiarray_umath.__file__)


def test_running_loads_neither_llvm_nor_onnx(library):
    script = f"""
import onnx2so, numpy
feed = dict(x=numpy.ones((1, 3), "f"), shift=numpy.ones((1, 2), "f"))
session = onnx2so.load({str(library)!r})
session.run(None, feed)
print(open("/proc/self/maps").read())"""
    mapped = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert library.name in mapped
    assert not any(name in mapped for name in ["libLLVM", "protobuf", "_compiler"])


def test_the_signature_reads_as_onnxruntime_has_it(session, model):
    def signature(engine):
        return [(p.name, p.type, p.shape) for p in engine.get_inputs() + engine.get_outputs()]

    assert signature(session) == signature(oracle(model))
    assert session.threads == 2


def test_outputs_come_in_the_order_asked_for(session, feed, answer):
    assert_array_equal(session.run(None, feed), [answer, -answer], strict=True)
    assert_array_equal(session.run(["negated", "y"], feed), [-answer, answer])
    assert_array_equal(session.run(output_names=["y"], input_feed=MappingProxyType(feed)), [answer])


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned and read-only": lambda x: np.frombuffer(b"?" + x.tobytes(), "f", offset=1).reshape(
        4, 3
    ),
    "dlpack": lambda x: OnlyDlpack(np.asfortranarray(x)),
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_input_of_any_form(session, feed, answer, form):
    assert_array_equal(session.run(["y"], feed | {"x": FORMS[form](feed["x"])}), [answer])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("float16", "f2"), ("bfloat16", ml_dtypes.bfloat16), ("bool", "?"), ("uint64", "u8")],
)
def test_element_types(name, dtype):
    session = load_graph(f"m ({name}[2, 3] x) => ({name}[3, 2] y) {{ y = Transpose(x) }}")
    x = np.arange(6).reshape(2, 3).astype(dtype)
    assert session.get_inputs()[0].type == f"tensor({name})"
    assert_array_equal(session.run(None, {"x": x})[0], x.T, strict=True)


def test_scalars_and_empty_tensors():
    session = load_graph(
        "m (int64 k, int64[n] x) => (int64 j, int64[n] y) { j = Neg(k) y = Add(x, k) }"
    )
    for k in [np.int64(3), np.array(3), 3]:
        j, y = session.run(None, {"k": k, "x": np.zeros(0, "i8")})
        assert (j.shape, j, y.shape) == ((), -3, (0,))
    with pytest.raises(onnx2so.RunError, match="must be int64"):
        session.run(None, {"k": 1.5, "x": [1]})


def test_a_wrong_call_is_named_and_the_next_one_works(session, feed, answer):
    x = feed["x"]
    for names, wrong, cause in [
        (None, {"x": x}, "'shift' is missing"),
        (None, feed | {"z": x}, "no input 'z'"),
        (None, feed | {"x": x.astype("f8")}, "'x' must be float32, but is float64"),
        (None, feed | {"x": x[0]}, "'x'"),
        (None, feed | {"x": x[:, :2]}, "'x'"),
        (["z"], feed, "no output 'z'"),
    ]:
        with pytest.raises(onnx2so.RunError, match=cause):
            session.run(names, wrong)
        assert_array_equal(session.run(["y"], feed), [answer])


@pytest.mark.parametrize("rows", [1, 5_000, 600_000])
def test_results_outlive_later_runs_and_the_session(library, rows):
    session, kept = onnx2so.load(library), {}
    for k in range(7):
        feed = {"x": np.zeros((rows, 3), "f"), "shift": np.full((rows, 2), k, "f")}
        (y,) = session.run(["y"], feed)
        if k % 3 == 0:  # The others are dropped, so their memory is used again.
            kept[k] = y[::-1]
    del session, y
    gc.collect()
    for k, view in kept.items():
        assert view.flags.writeable
        assert (view == k).all()


def test_threads_can_share_a_session(session):
    def run(k):
        feed = {"x": np.zeros((k, 3), "f"), "shift": np.full((k, 2), k, "f")}
        return np.array_equal(session.run(["y"], feed)[0], feed["shift"])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(0, 3000, 10)))


def test_run_releases_the_gil(session):
    """With switching turned off, another thread can proceed only when `run` lets it."""
    feed = {"x": np.zeros((100_000, 3), "f"), "shift": np.zeros((100_000, 2), "f")}
    go, proceeded = threading.Event(), []
    other = threading.Thread(target=lambda: proceeded.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(session.run(None, feed) and proceeded for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_compiling_again_gives_new_sessions_the_new_model(library, feed, answer):
    shutil.copy(library, "model.so")
    old = onnx2so.load("model.so")
    new = load_graph("m (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    assert_array_equal(new.run(None, {"x": feed["x"]}), [-feed["x"]])
    assert_array_equal(old.run(["y"], feed), [answer])
