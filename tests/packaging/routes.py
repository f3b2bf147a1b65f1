"""Each way to install, into an empty environment. `./dev package --check` runs these on dist/.

They use the network, and three of them build the whole project.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnx2so
from tests.end_to_end.support import DEMO, ROOT
from tests.manual.examples import follow
from tests.packaging.test_installed import expect_to_need_only, output_of

DIST = ROOT / "dist"
TOOLCHAIN = Path(os.environ["ONNX2SO_CONDA_TOOLCHAIN"])
LABEL = f"{np.load(DEMO / 'held_out.npz')['labels'][0]}\n"
COMPILE = f"import onnx2so; onnx2so.compile('{DEMO}/digits.onnx', 'digits.so')\n"
RUN = f"""
import numpy as np, onnx2so
print(onnx2so.load("digits.so").run(None, {{"image": np.load("{DEMO}/digit.npy")}})[0].argmax())
"""


@pytest.fixture(autouse=True)
def _as_a_user(monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(DIST))
    for name in ["PYTHONPATH", "ONNX2SO_NVRTC_WHEEL", "CUDA_HOME"]:
        monkeypatch.delenv(name, raising=False)


def install(*requirements, python=None):
    """Makes the environment `env`, of that version of Python or of this one."""
    if python:
        conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])))
        channel = ["--override-channels", "-c", "conda-forge"]
        output_of(
            conda, "create", "-y", *channel, "-p", Path("base").absolute(), f"python={python}"
        )
    output_of("base/bin/python" if python else sys.executable, "-m", "venv", "env")
    if requirements:
        output_of("env/bin/python", "-m", "pip", "install", *requirements)


def expect_to_compile_and_run():
    (extension,) = Path("env/lib").rglob("onnx2so_compiler/_compiler.abi3.so")
    expect_to_need_only(Path.cwd(), extension)
    assert output_of("env/bin/python", "-c", COMPILE + RUN) == LABEL
    assert "1 passed" in output_of("env/bin/onnx2so", "zoo", DEMO, "-o", "out", "--cache-size=0")


def test_the_wheels_are_small_and_serve_many_systems():
    compiler, runtime = sorted(DIST.glob("*.whl"))
    assert all("-cp310-abi3-manylinux_2_28_" in wheel.name for wheel in [compiler, runtime])
    assert compiler.stat().st_size < 60e6
    assert runtime.stat().st_size < 0.5e6


@pytest.mark.parametrize(("python", "numpy"), [("3.10", "numpy==1.26.*"), ("3.14", "numpy")])
def test_the_wheel(python, numpy):
    install("onnx2so", numpy, python=python)
    expect_to_compile_and_run()


def test_the_runtime_alone_runs_a_library_and_says_what_it_lacks_to_compile():
    install("onnx2so-runtime")
    output_of(ROOT / "build/bin/onnx2so", DEMO / "digits.onnx")
    assert output_of("env/bin/python", "-c", RUN) == LABEL
    errors = subprocess.run(
        ["env/bin/python", "-c", COMPILE], capture_output=True, text=True
    ).stderr
    assert errors.endswith("only onnx2so-runtime is installed: pip install onnx2so\n")


def test_the_wheel_on_the_oldest_glibc_and_libstdcxx():
    """The loader of glibc 2.28 runs each program, with none of this system's libraries."""
    install("onnx2so", python="3.10")
    (loader,) = TOOLCHAIN.glob("tools/*-conda-linux-gnu/sysroot/lib64/ld-2.28.so")
    # The last has the libz that NumPy needs.
    folders = f"{loader.parent}:{TOOLCHAIN}/oldest/lib:{Path('base/lib').absolute()}"
    old = [loader, "--inhibit-cache", "--library-path", folders]
    maps = "print(open('/proc/self/maps').read())"
    printed = output_of(*old, Path("env/bin/python").absolute(), "-c", COMPILE + RUN + maps)
    assert printed.startswith(LABEL)
    assert "libc-2.28.so" in printed
    assert set(re.findall(r"libstdc\+\+\S*", printed)) == {"libstdc++.so.6.0.24"}
    (command,) = Path("env/lib").rglob("onnx2so_compiler/bin/onnx2so")
    assert output_of(*old, command.absolute(), "verify", DEMO / "digits.onnx").endswith("passed\n")


def test_the_extra_for_a_gpu_brings_nvrtc(monkeypatch):
    install("onnx2so[cuda]")
    monkeypatch.setenv("LD_DEBUG", "files")
    command = ["env/bin/onnx2so", DEMO / "digits.onnx", "--target=cuda"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "site-packages/nvidia/cu13/lib/libnvrtc.so.13" in loaded
    assert b".target sm_80" in Path("digits.so").read_bytes()


@pytest.mark.parametrize("page", ["README.md", "docs/generating-text.md"])
def test_a_page_that_downloads(page):
    install(*[] if page == "README.md" else ["onnx2so"])
    path = f"{Path('env/bin').absolute()}:{os.environ['PATH']}"
    follow(page, os.environ | {"PATH": path, "ONNX2SO_CACHE": "cache"}, downloads=True)


@pytest.mark.parametrize("route", ["sdist", "git"])
def test_from_source(route, monkeypatch, tmp_path):
    # Paths relative to a folder at one depth let the two builds share their objects.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    sdist = DIST / f"onnx2so-{onnx2so.__version__}.tar.gz"
    install(sdist if route == "sdist" else f"git+file://{ROOT}")
    expect_to_compile_and_run()


def test_the_demo_with_the_toolchain_of_conda_forge(monkeypatch):
    output_of("git", "clone", ROOT, "checkout")
    monkeypatch.setenv("ONNX2SO_TOOLCHAIN", "conda")
    assert f"That is a {LABEL.strip()}," in output_of("checkout/dev", "demo")
