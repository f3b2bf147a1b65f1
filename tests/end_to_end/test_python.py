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
import onnx2so.backend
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


def echo(name):
    graph = f"m ({name}[n] x) => ({name}[n] y) {{ y = Identity(x) }}"
    return onnx2so.load(onnx2so.compile(parse_model(graph, opset=24), "model.so"))


@pytest.mark.parametrize(
    ("name", "fitting", "misfits"),
    [
        ("uint8", [0, True, np.int64(255)], [np.int64(300), 256, -1, np.int8(-1), 1.0, "1", None]),
        ("int32", [-(2**31), np.uint64(2**31 - 1)], [2**31, np.array(2**40), 2**64, 10**5000]),
        ("int64", [-(2**63), np.uint64(2**63 - 1)], [2**63, np.uint64(2**63), -(2**63) - 1]),
        ("uint64", [2**64 - 1, np.int64(1)], [2**64, -1, np.int64(-1), np.nan]),
        ("int4", [-8, 7], [8, -9, 0.5]),
        ("bool", [True, np.False_], [2, 0.5]),
        ("float", [-np.inf, np.nan, 2**100, 2.0**-149], [1e39, -1e39, 2**128, 10**400, 1j]),
        ("double", [sys.float_info.max, np.inf], [10**400, np.longdouble("1e400")]),
        ("float16", [65504, np.inf], [65520, np.float32(-7e4)]),
        ("bfloat16", [2.0**127, -np.inf], [3.4e38]),
        ("float8e4m3fn", [448, np.nan], [480, np.inf]),
        ("float4e2m1", [-6, 0.5], [8, np.inf, np.nan]),
        ("float8e8m0", [0.25, 2.0**127], [-1, 0]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numbers_must_fit_the_type_of_the_input(name, fitting, misfits):
    session = echo(name)
    (y,) = session.run(None, {"x": fitting})
    is_float = "float" in y.dtype.name
    np.testing.assert_equal(
        [float(n) if is_float else int(n) for n in y],
        [float(n) if is_float else int(n) for n in fitting],
    )
    for misfit in misfits:
        for x in [[misfit], (fitting[0], misfit)]:
            with pytest.raises(onnx2so.RunError, match=f"input 'x' must be {y.dtype}"):
                session.run(None, {"x": x})


def test_floats_are_rounded_and_ragged_lists_are_refused():
    session = echo("float16")
    assert_array_equal(session.run(None, {"x": [0.1, 65519, 1e-30]})[0], np.half([0.1, 65504, 0]))
    with pytest.raises(onnx2so.RunError, match="input 'x' is no array of numbers"):
        session.run(None, {"x": [[1], [1, 2]]})


def test_numbers_must_fit_on_every_route():
    model = parse_model("""m (uint8 k, seq(uint8[1]) xs, optional(uint8[1]) o, uint8[1] h)
        => (y, z, next) { y = Identity(xs)  z = OptionalHasElement(o)  next = Add(h, k) }""")
    session = onnx2so.load(onnx2so.compile(model, "model.so", state={"next": "h"}))
    good, large = {"k": 1, "xs": [[2]], "o": [3]}, [np.int64(300)]
    for wrong, subject in [
        ({"k": 300}, "input 'k'"),
        ({"xs": [[2], large]}, "item 1 of input 'xs'"),
        ({"o": large}, "input 'o'"),
        ({"o": [np.array(300)]}, "input 'o'"),
    ]:
        with pytest.raises(onnx2so.RunError, match=f"{subject} must be uint8, .* hold 300"):
            session.run(None, good | wrong)
    with pytest.raises(onnx2so.RunError, match="state 'h' must be uint8"):
        session.set_state({"h": large})
    assert session.read_state() == {"h": [0]}
    with pytest.raises(onnx2so.RunError, match="input 'h' must be uint8"):
        onnx2so.backend.prepare(model).run(good | {"h": large})
    with pytest.raises(onnx2so.CompileError, match="'300' is not a value of type u8"):
        onnx2so.compile(model, "model.so", bind={"h": large})
    halves = parse_model("m (float16[1] x) => (y) { y = Neg(x) }")
    with pytest.raises(onnx2so.CompileError, match="is not a value of type f16"):
        onnx2so.compile(halves, "model.so", bind={"x": [7e4]})


class Lender:
    """Claims a type of device for an array that is complete only once the CPU asks for it."""

    def __init__(self, array, device_type):
        self.array, self.buffer, self.device_type = array, np.zeros_like(array), device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, *, stream=None, dl_device=None, **_):
        if dl_device == (1, 0):
            self.buffer[...] = self.array
        return self.buffer.__dlpack__()


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("lender", [Lender, OldLender])
def test_pinned_memory_is_asked_for_on_the_cpu(session, feed, answer, lender):
    assert_array_equal(session.run(["y"], feed | {"x": lender(feed["x"], 3)}), [answer])


@pytest.mark.parametrize(
    ("device_type", "cause"), [(13, "not compiled with --target=cuda"), (10, "DLPack's type 10")]
)
def test_a_library_for_the_cpu_refuses_managed_memory_and_devices(
    session, feed, device_type, cause
):
    with pytest.raises(onnx2so.RunError, match=cause):
        session.run(None, feed | {"x": Lender(feed["x"], device_type)})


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
