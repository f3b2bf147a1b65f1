"""Today's tools take what the first release wrote, and its programs take today's libraries."""

import hashlib
import json
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.deployment.test_machines import expect_right_outputs, run_on
from tests.end_to_end.support import ROOT, cli, report
from tests.end_to_end.test_c_api import build_and_run

FROZEN = Path(__file__).with_name("frozen") / "aaf9c2b"
SHA256_OF_THE_LIST = "43ed416ee082c63ad47908005708373c1339e58052e13526c27f32100df79791"

LIBRARY = f"{platform.machine()}/stream.so"
STREAM, TOUR = "models/stream/model.onnx", "models/tour/model.onnx"
DATA = "models/tour/test_data_set_0"
STATE = ["--state", "longer=log", "--state", "more=total"]


@pytest.fixture(autouse=True)
def _work_on_a_copy(tmp_path):
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)


def read_json(file):
    return json.loads(Path(file).read_text())


def expect_stream(session):
    assert_array_equal(session.run(["y"], {"x": [1.0, 2.0]}), [[6, -9]])
    assert_array_equal(session.run(["y"], {"x": [4.0]}), [[14, -21]])
    assert_array_equal(session.read_state()["log"], [1, 2, 4])


def test_the_files_have_not_changed():
    listed = FROZEN.with_suffix(".sha256")
    assert hashlib.sha256(listed.read_bytes()).hexdigest() == SHA256_OF_THE_LIST
    subprocess.run(["sha256sum", "--check", "--quiet", listed], cwd=FROZEN, check=True)


def test_python_runs_the_library_and_sets_its_state_whole_or_not_at_all():
    session = onnx2so.load(LIBRARY)
    expect_stream(session)
    assert session.peak_bytes is None
    with pytest.raises(onnx2so.RunError, match="'total' must have size 2"):
        session.set_state({"log": [9.0], "total": [1.0]})
    assert_array_equal(session.read_state()["log"], [1, 2, 4])
    session.set_state({"log": [9.0, 8.0], "total": [1.0, 1.0]})
    session.truncate_state(1)
    np.testing.assert_equal(session.read_state(), {"log": [9], "total": [1, 1], "onnx2so.runs": 2})


def test_the_library_draws_as_the_seed_0_does_and_refuses_another():
    cli(STREAM, *STATE, "-o", "new.so")
    old, new = (onnx2so.load(file, seed=0) for file in [LIBRARY, "new.so"])
    for _ in range(2):
        assert_array_equal(old.run(None, {"x": [1.0]}), new.run(None, {"x": [1.0]}))
    with pytest.raises(onnx2so.LoadError, match="an option is newer than this library"):
        onnx2so.load(LIBRARY, seed=1)


def test_the_subcommands_take_the_library():
    np.save("x.npy", np.float32([1, 2]))
    cli("run", LIBRARY, "-i", "x.npy", "-o", "out")
    assert_array_equal(np.load("out/output_0.npy"), [6, -9])
    assert report("verify", STREAM, LIBRARY, *STATE)["passed"]
    assert report("bench", LIBRARY, "--runs=2")["runs"] == 2
    found, frozen = report("inspect", LIBRARY), read_json("reports/inspect_library.json")
    for field in ["inputs", "outputs", "state", "dims", "name", "abi_version", "kernels"]:
        assert_holds(found[field], frozen[field], same=lambda a, b: a == b)


CALLER = r"""
#include <stdio.h>
#include "stream.h"
int main(void) {
  const onnx2so_options options = {.struct_size = sizeof options, .threads = 1};
  onnx2so_tensor log = {.struct_size = sizeof log, .memory = ONNX2SO_MEMORY_CONTEXT};
  const float x[] = {1, 2};
  float y[2], noise[2];
  onnx2so_context* context;
  if (stream_create(&options, &context, NULL) || stream_run(context, 2, x, y, noise)) return 1;
  onnx2so_tensor total = {.struct_size = sizeof total, .data = noise, .bytes = sizeof noise};
  if (stream_read_state(context, 1, &total) || stream_set_state(context, 1, &total)) return 3;
  if (stream_truncate_state(context, 1) || stream_read_state(context, 0, &log)) return 2;
  printf("%g %g %d", y[0], y[1], (int)log.shape[0]);
  stream_destroy(context);
  return 0;
}
"""


def test_the_generated_header_calls_a_new_library_and_a_new_one_the_old_library():
    header = Path("stream.h").read_text()
    cli(STREAM, *STATE, "-o", "stream.so")
    assert Path("stream.h").read_text() != header
    assert build_and_run(CALLER, f"./{LIBRARY}") == "6 -9 1"
    Path("stream.h").write_text(header)
    assert build_and_run(CALLER, "./stream.so") == "6 -9 1"


def test_a_client_built_with_the_header_runs_a_new_library():
    expect_right_outputs(run_on(platform.machine(), "max", "lstm", header=FROZEN), "lstm")


def test_a_client_built_with_todays_header_runs_the_library():
    subprocess.run(
        ["clang-22", "-I", ROOT / "runtime", FROZEN.parents[1] / "run_raw.c"], check=True
    )
    np.int64([2]).tofile("input_0.shape")
    np.float32([1, 2]).tofile("input_0.data")
    subprocess.run(["./a.out", f"./{LIBRARY}"], check=True)
    assert_array_equal(np.fromfile("output_0.data", "f"), [6, -9])


def test_the_library_counts_as_ours():
    shutil.copy(LIBRARY, "model.so")
    cli(STREAM)
    assert report("inspect", "model.so")["name"] == "model"


@pytest.mark.parametrize("file", ["tour.ir", "tour_optimised.ir"])
def test_ir_text_still_means_its_model(file):
    cli("opt", f"ir/{file}", "-o", "again.ir")
    onnx2so.compile(onnx2so.Module.parse(Path("again.ir").read_text()), "tour.so")
    assert report("verify", TOUR, "tour.so", "--data", DATA)["passed"]


def test_ir_text_keeps_its_state():
    module = onnx2so.Module.parse(Path("ir/stream.ir").read_text())
    expect_stream(onnx2so.load(onnx2so.compile(module, "new.so")))


def have_one_type(a, b):
    """Null stands for what is unknown, and JSON has one type of number."""
    return a is None or b is None or type(a) is type(b) or {type(a), type(b)} == {int, float}


def assert_holds(found, frozen, same=have_one_type):
    """A report may have gained fields, and its lists other lengths."""
    if isinstance(frozen, dict):
        assert frozen.keys() <= found.keys()
        for key, value in frozen.items():
            assert_holds(found[key], value, same)
    elif isinstance(frozen, list):
        assert bool(found) >= bool(frozen)
        for pair in zip(found, frozen, strict=False):
            assert_holds(*pair, same)
    else:
        assert same(found, frozen), (found, frozen)


def test_reports_have_every_field_that_they_had():
    cli(TOUR, "-o", "tour.so", "--cpu=native")
    inputs = ["-i", f"{DATA}/input_0.pb", "-i", f"{DATA}/input_1.pb"]
    for name, words in {
        "run": ["run", "tour.so", *inputs, "-o", "outputs"],
        "verify": ["verify", TOUR, "tour.so"],
        "bench": ["bench", "tour.so", "--data", DATA, "--runs=3", "--threads=1", "--profile"],
        "inspect_model": ["inspect", TOUR, "--dim", "batch=3", "--cpu=native"],
        "inspect_library": ["inspect", LIBRARY],
    }.items():
        assert_holds(report(*words), read_json(f"reports/{name}.json"))


def test_a_zoo_takes_the_manifest_the_baseline_and_the_old_output_folder():
    frozen = read_json("zoo/report.json")
    merged = json.loads(cli("merge", "zoo", "-o", "merged", "--json").stdout)
    assert_holds(merged["models"], frozen["models"], same=lambda a, b: a == b)
    assert len(merged["models"]) == len(frozen["models"])

    shutil.copy("zoo/report.json", "baseline.json")
    found = report("zoo", "zoo.json", "-o", "zoo", "--baseline", "baseline.json", "--cache-size=0")
    assert_holds(found, frozen)
    for field in ["name", "status", "flags", "known_failure", "missing_operators"]:
        assert [model[field] for model in found["models"]] == [m[field] for m in frozen["models"]]
