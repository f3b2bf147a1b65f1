"""The examples in the README and the docs work as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.end_to_end.support import DEMO, ROOT, cli, oracle, parse_model
from tools import onnxruntime_kernels


@pytest.fixture(autouse=True)
def _look_like_the_checkout(tmp_path):
    for name in ["build", "models"]:
        (tmp_path / name).symlink_to(ROOT / name)


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_readme_from_the_shell_and_from_c():
    (program,) = examples("README.md", "c")
    Path("main.c").write_text(program)
    script = "".join(block for block in examples("README.md", "sh") if "./dev" not in block)
    printed = subprocess.check_output(["bash", "-ec", script], text=True)

    image = np.zeros((1, 1, 8, 8), "f")
    image[..., 3:5] = 16
    ((expected,),) = oracle(DEMO / "digits.onnx").run(None, {"image": image})
    assert expected.argmax() == 1
    assert printed.endswith(f"It is a 1 with probability {expected[1]:.2f}\n")
    assert printed.endswith(subprocess.check_output([Path("main").absolute()], text=True, cwd="/"))


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/passes.md", "docs/from-onnxruntime.md"]
)
def test_python_examples(page, monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE", "cache")
    programs = examples(page, "python")
    printed = [subprocess.check_output([sys.executable, "-c", x], text=True) for x in programs]
    assert {text.split()[-1] for text in printed} == {
        str(np.load(DEMO / "held_out.npz")["labels"][0])
    }


def test_the_list_of_operators_is_current():
    generated = subprocess.check_output([ROOT / "build/tools/list_operators"], text=True)
    assert (ROOT / "docs/operators.md").read_text() == generated, "run ./dev operators"


def test_the_list_of_onnxruntimes_kernels_is_current():
    stored = onnxruntime_kernels.FILE.read_text()
    assert stored == onnxruntime_kernels.listing(), "run python -m tools.onnxruntime_kernels"


def test_each_of_onnxruntimes_kernels_is_imported_or_has_a_reason():
    assert "Not written yet" not in (ROOT / "docs/operators.md").read_text()


def test_the_demo():
    subprocess.run(["build/bin/onnx2so", DEMO / "digits.onnx"], check=True)
    printed = subprocess.check_output([sys.executable, "-m", "models.demo", "digits.so"], text=True)
    assert f"That is a {np.load(DEMO / 'held_out.npz')['labels'][0]}," in printed


def test_the_walk_through_shows_what_the_compiler_prints():
    page = "docs/architecture.md"
    model = parse_model(examples(page, "onnx")[0])
    for name, shape in {"w": (64, 32), "bias": (32,)}.items():
        values = np.random.default_rng(0).normal(size=shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, "dense.onnx")
    flags = ["--arch=x86_64", "--cpu=haswell", "--dim=n=12"]
    printed = cli("dense.onnx", *flags, "--print-after=all").stderr
    assert all(listing in printed for listing in examples(page, "ir"))
    (plan,) = examples(page, "plan")
    assert plan.split("  ")[-1].strip().encode() in Path("dense.so").read_bytes()


def test_the_example_of_a_pass_compiles():
    (source,) = examples("docs/architecture.md", "cpp")
    Path("pass.cpp").write_text(source)
    subprocess.run(
        ["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", "pass.cpp"], check=True
    )


def test_the_toy_back_end_compiles():
    patterns, generator, table, row = examples("docs/offloading.md", "cpp")
    Path("toy.cpp").write_text(f"""
        #include "codegen/offload/backend.h"
        #include "runtime/offload.h"
        namespace onnx2so::codegen {{
        namespace toy {{
        {patterns} {generator}
        std::remove_pointer_t<decltype(Backend::runtimeObject)> runtimeObject;
        std::remove_pointer_t<decltype(runtime::Backend::open)> open;
        std::remove_pointer_t<decltype(runtime::Backend::run)> run;
        std::remove_pointer_t<decltype(runtime::Backend::close)> close;
        {table}
        }}
        const Backend kBackends[] = {{ {row} }};
        }}
    """)
    subprocess.run(
        ["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", "toy.cpp"], check=True
    )
