"""A file that is written under a name which the user did not give replaces only one of ours."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx2so
from tests.end_to_end.support import cli, write_model

X = np.float32([1, 2])
REFUSAL = "error: onnx2so did not write this file, and will not replace it\n  help: "


@pytest.fixture(autouse=True)
def _a_model_and_its_input(_work_in_an_empty_folder):
    graph = (
        "g (float[2] x) => (y, z, both) { y = Neg(x)  z = Abs(x)  both = SequenceConstruct(y, z) }"
    )
    write_model("model.onnx", graph)
    np.save("x.npy", X)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def expect_refusal(file, *words):
    before = everything()
    message = cli(*words, status=1).stderr
    assert f"{file}: {REFUSAL}" in message
    assert "-o" in message
    assert everything() == before


@pytest.mark.parametrize("text", ["int mine(void);\n", "", '#include "onnx2so.h" /* onnx2so */\n'])
def test_a_hand_written_header_stays(text):
    Path("model.h").write_text(text)
    expect_refusal("model.h", "model.onnx")
    expect_refusal("model.h", "model.onnx", "-o", "model.so")
    with pytest.raises(onnx2so.CompileError, match=f"model.h: {REFUSAL}"):
        onnx2so.compile("model.onnx", "model.so")
    assert Path("model.h").read_text() == text
    assert not Path("model.so").exists()


def test_a_link_of_the_headers_name_stays_even_if_it_leads_nowhere():
    Path("model.h").symlink_to("absent.h")
    expect_refusal("model.h", "model.onnx")


def test_anothers_library_is_replaced_only_if_it_is_named():
    Path("loader.c").write_text('const char* name = "onnx2so_entry";')
    subprocess.run(["clang-22", "-shared", "loader.c", "-o", "model.so"], check=True)
    expect_refusal("model.so", "model.onnx")
    cli("model.onnx", "-o", "model.so", "--arch", "aarch64", "--name", "first")
    cli("model.onnx", "--name", "second")
    assert "second_run" in Path("model.h").read_text()
    assert len(onnx2so.load("model.so").get_outputs()) == 3


@pytest.mark.parametrize("form", ["npy", "pb"])
def test_run_replaces_its_own_outputs_and_no_stored_ones(form):
    command = ["run", "model.onnx", "-i", "x.npy", "-o", "out", "--format", form]
    cli(*command)
    cli(*command)
    first, second = (Path(f"out/output_{k}.{form}") for k in range(2))
    if form == "npy":
        np.testing.assert_array_equal(np.load(first), -X)
        np.save(second, X)
    else:
        np.testing.assert_array_equal(numpy_helper.to_array(onnx.load_tensor(first)), -X)
        onnx.save_tensor(numpy_helper.from_array(X, "z"), second)
    first.unlink()
    expect_refusal(second, *command)
