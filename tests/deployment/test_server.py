"""A library in a server's process. Most of the tests are the C++ beside this file."""

import os
import platform
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx2so
from models.data_sets import data_sets, read_tensors
from tests.end_to_end.support import EXPORTS, ROOT, parse_model

SCORER = """g (int64[batch, seq] ids, float[batch, seq] scale) => (float[batch, seq, 48] y)
  <int64[1] last = {2}> {
  [embed] e = Gather(table, ids)  h = MatMul(e, w)  s = Unsqueeze(scale, last)  m = Mul(h, s)
  y = Softmax(m) }"""

# A library whose runtime is instrumented, and which runs the plan inside an ordinary one.
INSTRUMENTED = """
#define dladdr1 declared_otherwise_by_the_runtime
#include <dlfcn.h>
#include <link.h>
#undef dladdr1
#define onnx2so_library (*borrowed)
{includes}
const onnx2so::runtime::Library* borrowed = [] {{
  link_map* loaded = nullptr;
  dlinfo(dlopen("{library}", RTLD_NOW), RTLD_DI_LINKMAP, &loaded);
  return reinterpret_cast<const onnx2so::runtime::Library*>(loaded->l_addr + 0x{offset});
}}();
"""


def scorer(path, seed, rows=100):
    model, random = parse_model(SCORER), np.random.default_rng(seed)
    for name, shape in {"table": (rows, 64), "w": (64, 48)}.items():
        weights = random.uniform(-1, 1, shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return onnx2so.compile(model, Path(path).absolute(), name="scorer")


def run_tests(program, **environment):
    done = subprocess.run(
        [ROOT / "build/tests/deployment" / program, "--gtest_brief=1"],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("program", ["calls_tests", "process_tests"])
def test_in_a_process_of_its_own(program):
    run_tests(program, LIBRARY=scorer("a.so", 0), OTHER_VERSION=scorer("b.so", 1))


@pytest.mark.parametrize(("checks", "support"), [("address,undefined", "asan"), ("thread", "tsan")])
def test_the_runtime_under_sanitizers(checks, support):
    library = scorer("a.so", 0)
    symbols = subprocess.check_output(["nm", library], text=True)
    Path("instrumented.cpp").write_text(
        INSTRUMENTED.format(
            includes="".join(
                f'#include "{f}"\n'
                for f in sorted([*ROOT.glob("runtime/*.cpp"), *ROOT.glob("runtime/state/*.cpp")])
            ),
            library=library,
            offset=re.search(r"(\w+) \w onnx2so_library$", symbols, re.MULTILINE)[1],
        )
    )
    # Kernels have no signature for the check of indirect calls to read.
    flags = [f"-fsanitize={checks}", "-fno-sanitize=function", "-fno-sanitize-recover=all"]
    flags += ["-shared-libsan", "-std=c++20", "-O1", "-shared", "-fPIC", f"-I{ROOT}"]
    subprocess.run(["clang++-22", *flags, "instrumented.cpp", "-o", "checked.so"], check=True)
    name = f"-print-file-name=libclang_rt.{support}-{platform.machine()}.so"
    preload = subprocess.check_output(["clang++-22", name], text=True).strip()
    run_tests("calls_tests", LIBRARY=Path("checked.so").absolute(), LD_PRELOAD=preload)


@pytest.mark.parametrize("name", ["cnn_dynamo", "bert_dynamo", "llama", "lstm"])
def test_a_small_stack_is_enough(name):
    library = onnx2so.compile(EXPORTS / name / "model.onnx", "model.so")
    feed, found = read_tensors(data_sets(EXPORTS / name)[0], "input"), []
    usual = threading.stack_size(128 * 1024)
    thread = threading.Thread(target=lambda: found.extend(onnx2so.load(library).run(None, feed)))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    np.testing.assert_equal(found, onnx2so.load(library).run(None, feed))


def test_processes_share_the_pages_of_the_weights():
    rows = 16384
    library = scorer("a.so", 0, rows)
    touch_all = f"""
import numpy as np, onnx2so
session = onnx2so.load("{library}")
session.run(None, {{"ids": np.arange({rows})[None], "scale": np.ones((1, {rows}), "f")}})
"""
    held = {}
    exec(touch_all, held)
    script = touch_all + 'print(open("/proc/self/smaps").read())'
    mappings = subprocess.check_output([sys.executable, "-c", script], text=True)
    shared = 0
    for mapping in mappings.split(str(library))[1:]:
        sizes = dict(reversed(re.findall(r"(\w+): +(\d+) kB", mapping)))
        shared += int(sizes["Shared_Clean"]) + int(sizes["Shared_Dirty"])
    assert shared * 1024 >= rows * 64 * 4


def test_replacing_a_library_does_not_disturb_a_process_that_has_it():
    feed = {"ids": np.arange(100)[None], "scale": np.ones((1, 100), "f")}
    session = onnx2so.load(scorer("a.so", 0))
    before = session.run(None, feed)
    replaced = onnx2so.load(scorer("a.so", 1))
    np.testing.assert_equal(session.run(None, feed), before)
    assert not np.array_equal(replaced.run(None, feed), before)
