"""Stopping a run, bounding its memory, and living beside threads, forks and an exit."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.end_to_end.support import ROOT, parse_model
from tests.end_to_end.test_c_api import build_and_run

ENDLESS = 2**62
COUNT = """g (int64 turns, float[1] total) => (float[1] sum, float[1] more) {
  sum = Loop(turns, "", total)
    <body = turn (int64 i, bool go, float[1] x) => (bool on, float[1] y) {
    on = Identity(go)  one = Constant<value = float[1] {1}>()  y = Add(x, one) }>
  more = Identity(sum) }"""
SQUARE = """g (float[n, 1] x) => (y) {
  t = Transpose(x)  m = MatMul(x, t)  s = Softmax<axis = 0>(m)  y = MatMul(s, x) }"""


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return onnx2so.compile(parse_model(COUNT), tmp_path_factory.mktemp("count") / "count.so")


def count_to(session, turns, *more, **options):
    return session.run(None, {"turns": turns, "total": [0]}, *more, **options)[0].item()


def script(counter, body):
    start = f"""import onnx2so, os, signal, threading, time
session = onnx2so.load({str(counter)!r})
count_to = lambda turns: session.run(None, {{"turns": turns, "total": [0]}})[0].item()
endless = threading.Thread(target=count_to, args=[{ENDLESS}], daemon=True)
"""
    done = subprocess.run([sys.executable, "-c", start + body], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().split()


def test_a_deadline_leaves_the_state_as_it_was():
    session = onnx2so.load(onnx2so.compile(parse_model(COUNT), "m.so", state={"more": "total"}))
    session.run(None, {"turns": 3})
    with pytest.raises(onnx2so.RunError, match="time"):
        session.run(None, {"turns": ENDLESS}, timeout=0.05)
    assert session.run(None, {"turns": 2}, timeout=60)[0] == 5


@pytest.mark.parametrize("way", ["cancel", "terminate"])
def test_a_short_run_passes_an_endless_one_that_another_thread_then_stops(counter, way):
    session, options = onnx2so.load(counter), onnx2so.RunOptions()
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(count_to, session, ENDLESS, options)
        time.sleep(0.05)
        assert count_to(session, 4) == 4
        options.terminate = way == "terminate"
        while not endless.done():
            if way == "cancel":
                session.cancel()
            time.sleep(0.01)
        assert isinstance(endless.exception(), onnx2so.RunError)
    assert count_to(session, 4) == 4


def test_ctrl_c(counter):
    body = f"""threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try: count_to({ENDLESS})
except KeyboardInterrupt: print(count_to(3))"""
    assert script(counter, body) == ["3.0"]


def test_the_child_of_a_fork_runs_and_a_daemon_thread_lets_the_process_end(counter):
    body = """endless.start(); time.sleep(0.1)
if os.fork() == 0: print(count_to(3), flush=True); os._exit(0)
print(os.wait()[1])"""
    assert script(counter, body) == ["3.0", "0"]


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def test_memory_is_given_back_and_capped():
    library, x = onnx2so.compile(parse_model(SQUARE), "m.so", opt_level=0), np.ones((4000, 1), "f")
    session = onnx2so.load(library)
    session.run(None, {"x": x})
    before = resident_megabytes()
    session.release_memory()
    assert resident_megabytes() < before - 60
    capped = onnx2so.load(library, max_bytes=10**6)
    with pytest.raises(onnx2so.RunError, match="out of memory"):
        capped.run(None, {"x": x})
    assert_array_equal(capped.run(None, {"x": x[:4]})[0], x[:4])
    assert capped.peak_bytes <= 10**6


def test_sessions_share_their_threads(library, feed):
    def threads():
        return len(list(Path("/proc/self/task").iterdir())) - threading.active_count()

    sessions = [onnx2so.load(library)]
    before = threads()
    sessions += [onnx2so.load(library) for _ in range(20)]
    for session in sessions:
        session.run(None, feed)
    assert threads() <= before + sessions[0].threads


def test_an_output_goes_where_it_is_told_until_the_session_is_closed(library, feed, answer):
    y = np.empty_like(answer)
    with onnx2so.load(library) as session:
        assert session.run(None, feed, None, out={"y": y})[0] is y
        assert_array_equal(y, answer)
        for wrong, message in [(y[:2], "shape"), (y.astype("d"), "float32"), (y.T, "contiguous")]:
            with pytest.raises(onnx2so.RunError, match=message):
                session.run(None, feed, out={"y": wrong})
    with pytest.raises(onnx2so.RunError, match="closed"):
        session.run(None, feed)


WRAPPED = r"""
#include <iostream>
#include <onnx2so.hpp>

int main() {
  const auto model = onnx2so::Model::open("count.so");
  std::cout << model.metadata().version << ' ' << model.metadata().description << ' '
            << model.properties().at("owner") << '\n';
  onnx2so::Session session(model, {.pool = model.createPool(2)});
  session.setTimeout(std::chrono::milliseconds(50));
  const std::vector<float> total{1};
  for (const int64_t turns : {int64_t{1} << 62, int64_t{2}}) {
    try {
      std::cout << session.run({{std::span(&turns, 1), {}}, {total, {1}}})[0].as<float>()[0];
    } catch (const onnx2so::Error& error) {
      std::cout << (error.status == ONNX2SO_ERROR_CANCELLED) << ' ';
    }
  }
}
"""


def test_metadata_and_the_wrapper():
    model = parse_model(COUNT)
    model.model_version, model.doc_string = 7, 'counts "*/ up'
    onnx.helper.set_model_props(model, {"owner": "zoë"})
    found = onnx2so.load(onnx2so.compile(model, "count.so")).get_modelmeta()
    assert (found.version, found.description) == (7, model.doc_string)
    assert found.custom_metadata_map == {"owner": "zoë"}
    printed = build_and_run(WRAPPED, "-std=c++20", f"-I{ROOT}/runtime", language="cpp")
    assert printed == '7 counts "*/ up zoë\n1 3'
