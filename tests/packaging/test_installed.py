"""What `cmake --install` lays out, which is also what the tarball holds."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onnx2so
from tests.end_to_end.support import DEMO, ROOT, oracle

SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so.*)")


def output_of(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def expect_to_need_only(root, program):
    for name, path in re.findall(r"(\S+) => (.*) \(", output_of("ldd", program)):
        assert SYSTEM_LIBRARY.fullmatch(name) or Path(path).resolve().is_relative_to(root), path


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed, or unpacked from the tarball that `./dev package` names, and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    if tarball := os.environ.get("ONNX2SO_TARBALL"):
        output_of("tar", "--extract", "--file", tarball, "--directory", folder)
    else:
        for component in ["tool", "development"]:
            where = ["--prefix", folder / "first", "--component", component]
            output_of("cmake", "--install", ROOT / "build", *where)
    (root,) = folder.iterdir()
    return root.rename(folder / "moved")


def test_the_command_needs_nothing_but_glibc_and_libstdcxx(prefix):
    expect_to_need_only(prefix, prefix / "bin/onnx2so")
    assert output_of(prefix / "bin/onnx2so", "verify", DEMO / "digits.onnx").endswith("passed\n")


def test_the_provider_needs_no_more_and_the_package_has_its_version(prefix):
    expect_to_need_only(prefix, prefix / "lib/libonnx2so_provider.so")
    assert f"Version: {onnx2so.__version__}\n" in (prefix / "lib/pkgconfig/onnx2so.pc").read_text()
    assert onnx2so.__version__ == output_of(prefix / "bin/onnx2so", "--version").split()[1]


def test_a_build_by_pip_names_all_that_it_lacks():
    nothing = ["-DCMAKE_FIND_ROOT_PATH=/nowhere", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", ROOT, "-B", ".", "-GNinja", "-DSKBUILD=2", *nothing]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert re.search(r"apt-get install clang-22 .* llvm-22-dev .* zlib1g-dev", errors)


def test_the_cmake_example(prefix):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DMODEL={DEMO / 'digits.onnx'}"]
    settings += ["-DCMAKE_CXX_COMPILER=clang++-22", "-GNinja"]
    output_of("cmake", "-S", ROOT / "examples/cmake", "-B", ".", *settings)
    output_of("cmake", "--build", ".")

    images = np.zeros((4, 1, 8, 8), "f")
    for k, image in enumerate(images):
        image[..., k + 2 : k + 4] = 16
    (wanted,) = oracle(DEMO / "digits.onnx").run(None, {"image": images})
    assert list(map(int, output_of("./serve").split())) == list(wanted.argmax(1))

    expect_to_need_only(prefix, "convert")
    output_of("./convert", DEMO / "digits.onnx", "own.so")
    output_of(prefix / "bin/onnx2so", "verify", DEMO / "digits.onnx", "own.so")
