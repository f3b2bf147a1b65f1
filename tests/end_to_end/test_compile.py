"""`onnx2so MODEL.onnx`: its options, its errors and the library that it writes."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.end_to_end.support import COMPILER, DEMO, cli, parse_model, report, write_model


def files_here():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def readelf(*words):
    return subprocess.check_output(["readelf", "--wide", *words], text=True)


def test_it_needs_no_other_program_and_writes_here(model, feed, answer):
    cli(model, "--target=llvm", env={"PATH": ""})
    assert sorted(files_here()) == ["affine.h", "affine.so"]
    assert_array_equal(onnx2so.load("affine.so").run(["y"], feed)[0], answer)


def test_the_library_needs_only_glibc_and_exports_only_its_entries(model):
    cli(model, "--name", "scorer")
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", readelf("--dynamic", "affine.so")))
    assert "libc.so.6" in needed
    assert needed <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}
    defined = re.findall(r"GLOBAL +\w+ +\d+ (\w+)", readelf("--dyn-syms", "affine.so"))
    assert sorted(defined) == ["onnx2so_entry", "scorer_entry"]


def test_a_small_library_is_little_more_than_its_weights():
    network = parse_model("""mlp (float[1, 64] x) => (float[1, 10] y) {
      a = Gemm(x, w0, b0)  b = Relu(a)  c = Gemm(b, w1, b1)  d = Relu(c)  y = Gemm(d, w2, b2)
    }""")
    random, weights = np.random.default_rng(0), {}
    for i, shape in enumerate([(64, 128), (128, 128), (128, 10)]):
        weights |= {f"w{i}": random.random(shape, "f"), f"b{i}": random.random(shape[1], "f")}
    network.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    size = onnx2so.compile(network, "mlp.so").stat().st_size
    assert 0 < size - sum(array.nbytes for array in weights.values()) < 100_000


def test_a_tied_embedding_is_stored_once():
    network = parse_model("""g (int64[n] ids) => (rows, logits) {
      rows = Gather(table, ids)  head = Transpose(table)  logits = MatMul(rows, head)
    }""")
    table = np.random.default_rng(0).integers(-9, 9, (5003, 67)).astype("f")
    network.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    library = onnx2so.compile(network, "tied.so")
    assert library.stat().st_size < 1.2 * table.nbytes

    session, ids = onnx2so.load(library), np.array([0, 17, 5002, -1, 4096])
    rows, logits = session.run(None, {"ids": ids})
    assert_array_equal(rows, table[ids])
    assert_array_equal(logits, table[ids] @ table.T)
    with pytest.raises(onnx2so.Error, match="index"):
        session.run(None, {"ids": np.array([5003])})


@pytest.mark.parametrize(("length", "warns"), [(2000, True), (100, False)])
def test_only_much_work_on_a_slow_path_gets_a_warning(length, warns):
    """A filter whose width only a run knows is not unrolled."""
    graph = f"""g (float[1, 64, {length}] x, float[64, 1, taps] w) => (y) {{
      [wide] y = Conv<group = 64>(x, w)
    }}"""
    shown = cli(write_model("depthwise.onnx", graph)).stderr
    assert ("node 'wide' (Conv) will be slow" in shown) == warns


def test_the_bytes_depend_on_neither_the_folder_nor_the_cores(tmp_path):
    other = tmp_path / "another földer"
    other.mkdir()
    shutil.copy(DEMO / "digits.onnx", other)
    one_core = {min(os.sched_getaffinity(0))}
    cli(DEMO / "digits.onnx")
    cli("digits.onnx", cwd=other, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert (other / "digits.so").read_bytes() == Path("digits.so").read_bytes()


def test_it_says_what_it_made_and_shows_its_stage_only_on_a_terminal(model):
    done = cli(model, "--dim", "batch=5")
    for line in [r"input +x +f32\[5, 3\]", r"output +y +f32\[5, 2\]", "workspace", "affine_run"]:
        assert re.search(line, done.stdout)
    assert done.stderr == ""
    screen, terminal = os.openpty()
    subprocess.run([COMPILER, model], stderr=terminal, check=True)
    assert re.search(b"importing.*optimising.*generating code", os.read(screen, 4096))


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["MODEL", "--ouputs=y"], "--outputs"),
        (["MODEL", "--outputs", "prodcut"], "product"),
        (["MODEL", "--dim", "Batch=1"], "batch"),
        (["MODEL", "--shape", "shfit=1x2"], "shift"),
        (["run", "MODEL", "-i", f"shif={DEMO}/digit.npy"], "shift"),
        (["verfy", "MODEL"], "verify"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(model, words, meant):
    words = [model if word == "MODEL" else word for word in words]
    assert (
        f"did you mean '{meant}'?".encode()
        in subprocess.run([COMPILER, *words], capture_output=True).stderr
    )


def test_it_compiles_for_the_other_architecture(model):
    arch, name = ("aarch64", "AArch64") if platform.machine() == "x86_64" else ("x86_64", "X86-64")
    cli(model, "--arch", arch)
    assert name in readelf("--file-header", "affine.so")
    assert "another architecture" in cli("inspect", "affine.so", status=1).stderr


@pytest.mark.parametrize("flags", [["--dim", "batch=4"], ["--shape", "x=4x3"]])
def test_fixing_a_dimension(model, flags):
    cli(model, *flags)
    assert [port.shape for port in onnx2so.load("affine.so").get_inputs()] == [[4, 3], [4, 2]]


def test_bounding_a_dimension(model, feed):
    cli(model, "--dim", "batch=1..3")
    assert report("inspect", "affine.so")["dims"] == {"batch": {"min": 1, "max": 3}}
    with pytest.raises(onnx2so.RunError, match="batch"):
        onnx2so.load("affine.so").run(None, feed)


@pytest.mark.parametrize("value", ["1", "1,1,1,1,1,1,1,1", "shift.npy"])
def test_binding_an_input(model, feed, answer, value):
    np.save("shift.npy", feed.pop("shift"))
    cli(model, "--dim", "batch=4", "--bind", f"shift={value}")
    assert_array_equal(onnx2so.load("affine.so").run(["y"], feed)[0], answer)


def test_choosing_outputs(model, feed, answer):
    cli(model, "--outputs", "product,y")
    assert_array_equal(onnx2so.load("affine.so").run(None, feed), [answer - 1, answer])


def test_dimensions_of_one_name_may_be_broadcast(model, library, feed, answer):
    feed["shift"] = feed["shift"][:1]
    assert_array_equal(onnx2so.load(library).run(["y"], feed)[0], answer)
    cli(model, "--independent-dims")
    assert_array_equal(onnx2so.load("affine.so").run(["y"], feed)[0], answer)


@pytest.mark.parametrize(("form", "word"), [("ir", "@main"), ("llvm", "define "), ("asm", ".text")])
def test_emitting_text(model, form, word):
    text = cli(model, "--emit", form).stdout
    assert word in text
    assert not files_here()
    cli(model, "--emit", form, "-o", "listing")
    assert Path("listing").read_text() == text


def test_every_pass_that_is_timed_can_be_printed(model):
    *stages, total = (row.split()[-1] for row in cli(model, "--time-passes").stderr.splitlines())
    assert (stages[0], stages[-1], total) == ("import", "codegen", "total")
    assert re.findall(r"// After (\S+)", cli(model, "--print-after", "all").stderr) == stages
    assert cli(model, "--print-after", "import").stderr.count("// After") == 1


def test_a_disabled_pass_does_not_run(model, feed, answer):
    assert "FoldConstant" in cli(model, "--time-passes").stderr
    assert "FoldConstant" not in cli(model, "--time-passes", "--disable-pass=FoldConstant").stderr
    assert_array_equal(onnx2so.load("affine.so").run(["y"], feed)[0], answer)


UNSUPPORTED = """unsupported (float[2] x) => (float[2] y) {
  a = com.example.Frobnicate(x)  b = Relu(a)  y = com.example.Transmogrify(b)
}"""

BAD_MODELS = {
    "missing": (lambda _: None, ["No such file"]),
    "empty": (lambda path: path.touch(), ["empty"]),
    "folder": (lambda path: path.mkdir(), ["Is a directory"]),
    "text": (lambda path: path.write_text("This is no model.\n"), ["ONNX"]),
    "truncated": (
        lambda path: path.write_bytes((DEMO / "digits.onnx").read_bytes()[:20_000]),
        ["truncated"],
    ),
    "unsupported": (lambda path: write_model(path, UNSUPPORTED), ["Frobnicate", "Transmogrify"]),
}


@pytest.mark.parametrize("kind", BAD_MODELS)
def test_a_bad_model_is_named_and_leaves_the_output_alone(kind, tmp_path_factory):
    make, words = BAD_MODELS[kind]
    bad = tmp_path_factory.mktemp("model") / "bad.onnx"
    make(bad)
    before = {"bad.so": b"the old library", "bad.h": b"the old header"}
    for name, contents in before.items():
        Path(name).write_bytes(contents)

    message = cli(bad, status=1).stderr
    assert message.startswith(f"{bad}: error: ")
    assert all(word in message for word in words), message
    assert files_here() == before


def test_inspect_lists_what_is_unsupported():
    found = report("inspect", write_model("model.onnx", UNSUPPORTED), status=1)
    assert {use["name"]: use["supported"] for use in found["operators"]} == {
        "Relu": True,
        "com.example.Frobnicate": False,
        "com.example.Transmogrify": False,
    }
    assert found["declared_inputs"] == [{"name": "x", "type": "f32", "shape": ["2"]}]
    assert "Frobnicate" in found["error"]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("absent/model.so", "No such file"),
        (".", "not a regular file"),
        ("pipe", "not a regular file"),
        ("model.onnx", "overwrite the model"),
    ],
)
def test_an_output_that_cannot_be_written(model, output, cause):
    shutil.copy(model, "model.onnx")
    os.mkfifo("pipe")
    assert cause in cli("model.onnx", "-o", output, status=1).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "pipe"]


@pytest.mark.parametrize("flags", ["--dim=seq=3", "--shape=seq=3", "--bind=seq=3", "--outputs=seq"])
def test_a_name_that_the_model_lacks(model, flags):
    assert "'seq'" in cli(model, flags, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fast", "--fast"),
        ("--time", "--time"),
        ("-O4", "0 to 3"),
        ("-O1 -O2", "more than once"),
        ("--target=tpu", "llvm or cuda, not 'tpu'"),
        ("--cpu=z80", "z80"),
        ("--arch=mips", "mips"),
        ("--dim=batch", "NAME=VALUE"),
        ("--dim=batch=-1", "-1"),
        ("--dim=batch=5..2", "empty"),
        ("--shape=x=1,3", "1,3"),
        ("--name=2fast", "2fast"),
        ("--emit=pdf", "pdf"),
        ("--print-after=Nothing", "import"),
        ("--disable-pass=Nothing", "FoldConstant"),
        ("-o model.h", "header"),
        ("second.onnx", "second.onnx"),
    ],
)
def test_wrong_usage(model, flags, cause):
    assert cause in cli(model, *flags.split(), status=2).stderr
    assert not files_here()


@pytest.mark.parametrize("command", ["compile", "run", "verify", "bench", "inspect"])
def test_help(command):
    assert f"\n  {command} " in cli("--help").stdout
    assert cli(command, "--help").stdout.startswith(f"usage: onnx2so {command} ")
    assert "no model" in cli(command, status=2).stderr
