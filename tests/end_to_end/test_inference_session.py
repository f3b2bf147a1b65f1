"""onnx2so.InferenceSession, and the cache behind it."""

import os
import pickle
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.end_to_end.support import parse_model


@pytest.fixture(autouse=True)
def _cache_here(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE", str(tmp_path / "cache"))


def cached():
    return {file.name: file.stat().st_ino for file in Path("cache").glob("*/*.so")}


def scaling(factor, size=1000):
    model = parse_model("g (float[1] x) => (y) { y = Mul(x, w) }")
    weights = np.arange(1, size + 1, dtype="f") * factor
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def factor_of(*arguments, **options):
    return onnx2so.InferenceSession(*arguments, **options).run(None, {"x": [1]})[0][0]


@pytest.mark.parametrize("theirs", [onnxruntime, onnx2so])
def test_it_takes_what_onnxruntime_takes(model, feed, answer, theirs):
    options = theirs.SessionOptions()
    options.intra_op_num_threads = 1
    providers = ["OpenVINOExecutionProvider", ("CPUExecutionProvider", {})]
    for source in [str(model), model, model.read_bytes()]:
        session = onnx2so.InferenceSession(source, options, providers, disabled_optimizers=[])
        for each in [session, pickle.loads(pickle.dumps(session))]:
            assert_array_equal(each.run([], feed, theirs.RunOptions()), [answer, -answer])
            assert (each.get_providers(), each.session.threads) == (["CPUExecutionProvider"], 1)
    assert len(cached()) == 1
    peer = onnxruntime.InferenceSession(model)
    for side in ["get_inputs", "get_outputs"]:
        ours, expected = (
            [(x.name, x.type, x.shape) for x in getattr(s, side)()] for s in [session, peer]
        )
        assert ours == expected
    assert session.get_modelmeta().graph_name == "affine"
    assert session.get_session_options() is options


def test_run_async(model, feed, answer):
    session, results = onnx2so.InferenceSession(model), queue.Queue()
    session.run_async(["y"], feed, lambda *given: results.put(given), "mine")
    np.testing.assert_equal(results.get(timeout=60), ([answer], "mine", ""))
    session.run_async(["y"], {}, lambda *given: results.put(given), None)
    assert "missing" in results.get(timeout=60)[2]


@pytest.mark.parametrize("theirs", [onnxruntime, onnx2so])
def test_io_binding(model, feed, answer, theirs):
    session, y = onnx2so.InferenceSession(model), np.empty_like(answer)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, feed["x"].shape, feed["x"].ctypes.data)
    binding.bind_ortvalue_input(
        "shift", shift := theirs.OrtValue.ortvalue_from_numpy(feed["shift"])
    )
    binding.bind_output("negated")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [-answer, answer])
    assert_array_equal(y, answer)
    shift.update_inplace(feed["shift"] + 1)
    place = theirs.OrtValue.ortvalue_from_shape_and_type(y.shape, np.float32)
    binding.bind_ortvalue_output("negated", place)
    session.run_with_iobinding(binding)
    assert_array_equal(place.numpy(), -answer - 1)
    binding.bind_ortvalue_output("y", shift)
    session.run_with_iobinding(binding)
    assert_array_equal(shift.numpy(), answer + 1)
    assert binding.get_outputs()[0].data_type() == "tensor(float)"


def test_onnxruntimes_own_binding_can_be_made_but_not_run(model):
    session = onnx2so.InferenceSession(model)
    binding = onnxruntime.IOBinding(session)
    with pytest.raises(TypeError, match="io_binding"):
        session.run_with_iobinding(binding)


def test_options_that_have_no_effect_are_not_passed_over(model):
    with pytest.raises(TypeError, match="colour"):
        onnx2so.InferenceSession(model, colour=1)
    with pytest.raises(AttributeError):
        onnx2so.SessionOptions().register_custom_ops_library("ops.so")
    with pytest.warns(UserWarning, match="no profile"):
        onnx2so.InferenceSession(model, onnx2so.SessionOptions(enable_profiling=True))


def test_the_cache_goes_by_the_model_its_data_and_the_options():
    def save(factor):
        Path("weights").unlink(missing_ok=True)
        onnx.save(scaling(factor), "m.onnx", save_as_external_data=True, location="weights")

    save(2)
    assert factor_of("m.onnx") == 2
    first = cached()
    assert (factor_of("m.onnx"), cached()) == (2, first)
    save(3)
    assert factor_of("m.onnx") == factor_of("m.onnx", opt_level=1) == 3
    assert len(cached()) == 3
    for value in [np.float32([2]), np.float32([5])]:
        assert (
            onnx2so.InferenceSession("m.onnx", bind={"x": value}).run(None, {})[0][0] == 3 * value
        )
    for file in Path("cache").glob("*/*.so"):
        file.unlink()
        file.write_bytes(b"damaged")
    assert factor_of("m.onnx") == 3


def test_the_cache_is_bounded_and_private(monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE_MB", "3")
    for factor in range(1, 5):
        assert factor_of(scaling(factor, 250_000)) == factor
    assert len(cached()) == 2
    folder = Path("cache/sessions")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    with pytest.raises(onnx2so.CompileError, match="another user may write"):
        factor_of(scaling(1))
    monkeypatch.setenv("ONNX2SO_CACHE", os.devnull)
    assert factor_of(scaling(1)) == 1


def test_processes_that_start_together_and_evict_each_other(monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE_MB", "1")
    for factor in (1, 2):
        onnx.save(scaling(factor, 250_000), f"{factor}.onnx")
    code = """import onnx2so
for k in (1, 2, 1, 2):
    assert onnx2so.InferenceSession(f"{k}.onnx").run(None, {"x": [1]})[0][0] == k"""
    workers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
