"""Files as people have them, files that are something else, and files that mean harm."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import onnx2so
from tests.end_to_end.support import COMPILER, DEMO, cli, oracle, parse_model, report

TEXT = """<ir_version: 9, opset_import: ["": 17]>
# A comment, with an unmatched " and (
g (float[n, 3] x) => (float[n, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[2] b = {7, 8}> {
  p = MatMul(x, w)
  q = Add(p, b)
  y = Neg(q)
}
"""
X = np.arange(12, dtype="f").reshape(4, 3)
Y = -(X @ np.arange(1, 7, dtype="f").reshape(3, 2) + np.float32([7, 8]))


def clean():
    model = onnx.parser.parse_model(TEXT)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    return model


def saved(model, path="model.onnx", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path


def with_data_files(path="model.onnx"):
    options = {"all_tensors_to_one_file": False, "size_threshold": 0}
    return saved(clean(), path, save_as_external_data=True, **options)


def in_a_download_cache():
    snapshot, blobs = Path("hub/snapshots/abc/onnx"), Path("hub/blobs")
    with_data_files(snapshot / "model.onnx")
    blobs.mkdir()
    for number, file in enumerate(sorted(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    return snapshot / "model.onnx"


def as_text(start="", newline="\n"):
    Path("model.onnxtxt").write_text(start + TEXT, newline=newline)
    return "model.onnxtxt"


def edited(edit):
    model = clean()
    edit(model)
    return saved(model)


def add_wrong_value_info(model):
    model.graph.value_info.append(helper.make_tensor_value_info("p", onnx.TensorProto.INT8, [9]))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 5


def open_with_minus_one(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


VARIANTS = {
    "spaces and accents": lambda: with_data_files("mes modèles/été 1.onnx"),
    "a download cache": in_a_download_cache,
    "text": as_text,
    "text with CRLF and a BOM": lambda: as_text("\ufeff", "\r\n"),
    "wrong value_info": lambda: edited(add_wrong_value_info),
    "no output type": lambda: edited(lambda m: m.graph.output[0].ClearField("type")),
    "unsorted nodes": lambda: edited(lambda m: m.graph.node.reverse()),
    "a dimension of -1": lambda: edited(open_with_minus_one),
    "a newer IR version": lambda: edited(lambda m: setattr(m, "ir_version", 99)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_gives_what_a_clean_file_does_from_any_folder(variant):
    path = Path(VARIANTS[variant]())
    Path("elsewhere").mkdir()
    cli(".." / path, "-o", "out.so", cwd="elsewhere")
    np.testing.assert_array_equal(onnx2so.load("elsewhere/out.so").run(None, {"x": X})[0], Y)


@pytest.mark.parametrize("x", [np.asfortranarray(X), X.astype(">f4")])
def test_an_npy_input_in_any_order(x):
    np.save("x.npy", x)
    cli("run", saved(clean()), "-i", "x.npy", "-o", "out")
    np.testing.assert_array_equal(np.load("out/output_0.npy"), Y)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (LFS_POINTER, "a Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "an HTML page"),
        (b"PK\3\4\0\0archive/data.pkl", "a zip archive"),
        (b"\x80\x02\x8a\nl\xfc\x9cF", "PyTorch checkpoint"),
        (b"\x14\0\0\0ORTM\0\0", ".ort format"),
        (b'\x40\1\0\0\0\0\0\0{"w":{', "safetensors"),
        (TEXT.replace("Neg(q)", "Neg(q").encode(), "text does not parse"),
        (TEXT.replace("{7, 8}", "{7, 8e999}").encode(), "text does not parse"),
        (TEXT.replace("float[n, 3]", "seq(" * 99999).encode(), "nests over 100 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(contents, cause):
    Path("model.onnx").write_bytes(contents)
    assert cause in cli("model.onnx", status=1).stderr


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(None, "No such file"), (b"\0" * 23, "is truncated"), (LFS_POINTER[:23], "a Git LFS pointer")],
)
def test_a_data_file_that_is_missing_or_short_is_named(contents, cause):
    with_data_files()
    Path("w").unlink()
    if contents is not None:
        Path("w").write_bytes(contents)
    message = cli("model.onnx", status=1).stderr
    assert "'w'" in message
    assert cause in message


def test_the_manifest_tells_the_source_the_flags_and_the_compiler():
    def build():
        cli("model.onnx", "-O2", "--dim", "n=1..8")
        return report("inspect", "model.so")["build"]

    with_data_files()
    first = build()
    contents = b"".join(Path(name).read_bytes() for name in ["model.onnx", "w", "b"])
    digest = subprocess.check_output(["b3sum", "--no-names"], input=contents)
    assert first["source_blake3"] == digest.decode().strip()
    assert (first["opt_level"], first["dims"]) == (2, {"n": [1, 8]})
    assert first["onnx2so_version"] in cli("--version").stdout


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


def doubling_functions(depth):
    functions = "".join(
        f'<domain: "com.example", opset_import: ["": 17, "com.example": 1]> f{k} (x) => (y) '
        f"{{ h = com.example.f{k + 1}(x)  y = com.example.f{k + 1}(h) }}"
        for k in range(depth)
    )
    last = f'<domain: "com.example", opset_import: ["": 17]> f{depth} (x) => (y) {{ y = Neg(x) }}'
    return parse_model("g (float[2] x) => (y) { y = com.example.f0(x) }" + functions + last)


HOSTILE = {
    "expand the model to over": lambda: doubling_functions(40),
    "calls nest over 64 deep": lambda: doubling_functions(70),
    "the limit is 64": lambda: parse_model(f"g (float[{'1, ' * 999}1] x) => (y) {{ y = Neg(x) }}"),
    "the limit is 128 TiB": lambda: parse_model(
        "g () => (y) <int64[2] s = {2000000000, 2000000000}> { y = ConstantOfShape(s) }"
    ),
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_what_is_beyond_a_limit_is_refused_within_two_gigabytes(cause):
    cap = limited(resource.RLIMIT_DATA, 2 << 30)
    assert cause in cli(saved(HOSTILE[cause]()), status=1, preexec_fn=cap, timeout=120).stderr


def test_folding_stays_within_its_budget():
    chain = " ".join(f"v{k + 1} = Transpose(u{k})  u{k + 1} = Neg(v{k + 1})" for k in range(100))
    model = parse_model(f"g () => (u100) {{ {chain} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2000, 1000), "f"), "u0"))
    text = cli(saved(model), "--print-after", "FoldConstant", "--emit", "ir", timeout=300)
    assert 50 < text.stderr.count(" = map ") < 200


def test_names_stay_text_in_every_output():
    name = 'a"\\\n\x1b[2J\u009b*/ .byte 0 %s <b>'
    model = clean()
    model.graph.node[2].name = model.graph.node[2].output[0] = model.graph.output[0].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    shown = [cli(saved(model)), cli("inspect", "model.onnx"), cli("inspect", "model.so")]
    shown += [cli("run", "model.so", status=1), cli("model.onnx", "--outputs", "absent", status=1)]
    shown += [cli("model.onnx", "--emit", form) for form in ["dot", "llvm", "asm"]]
    for done in shown:
        assert not {"\x1b", "\u009b"} & set(done.stdout + done.stderr), done.args
    assert ".byte 0 %s" not in shown[-1].stdout
    assert json.dumps(name) in json.dumps(report("inspect", "model.so"))
    np.testing.assert_array_equal(onnx2so.load("model.so").run([name], {"x": X})[0], Y)


def files_here():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("room", [100, 20_000, 70_000, 100_000])
def test_a_limit_on_file_size_leaves_the_old_output_and_nothing_else(room):
    cli(saved(clean()), "-o", "out.so")
    before, cap = files_here(), limited(resource.RLIMIT_FSIZE, room)
    done = cli(DEMO / "digits.onnx", "-o", "out.so", status=1, preexec_fn=cap)
    assert "cannot write 'out.so': File too large" in done.stderr
    assert files_here() == before


# Compiles with a little more room each time, on a file system that only this process sees.
FILLING = """
import os, subprocess, sys
from pathlib import Path

def files():
    return {path.name: path.is_file() and path.read_bytes() for path in Path("disk").iterdir()}

limit, step, compiler = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "disk"], check=True)
subprocess.run([compiler, "old.onnx", "-o", "disk/out.so"], check=True, capture_output=True)
before, disk = files(), os.statvfs("disk")
used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
used = used if limit == "size" else disk.f_files - disk.f_ffree
for room in range(used, used + 200 * int(step), int(step)):
    subprocess.run(["mount", "-o", f"remount,{limit}={room}", "tmpfs", "disk"], check=True)
    done = subprocess.run([compiler, "model.onnx", "-o", "disk/out.so"], capture_output=True)
    print(done.returncode, files() == before, sorted(files()), done.stderr.decode().strip())
    if done.returncode == 0:
        break
"""


@pytest.mark.parametrize(("limit", "step"), [("size", 4096), ("nr_inodes", 1)])
def test_a_full_disk_is_an_error_at_any_amount_of_room(limit, step):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"]).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    Path("disk").mkdir()
    saved(clean(), "old.onnx")
    model = parse_model("g (int64 x) => (y) { y = Gather(table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(5000, "f"), "table"))
    saved(model)
    command = [*namespace, sys.executable, "-c", FILLING, limit, str(step), COMPILER]
    *failures, success = subprocess.check_output(command, text=True).splitlines()
    assert len(failures) > 5
    assert set(failures) == {
        "1 True ['out.h', 'out.so'] model.onnx: error: cannot write 'disk/out.so': "
        "No space left on device"
    }
    assert success == "0 False ['out.h', 'out.so'] "


def test_a_kill_leaves_the_old_output_and_a_later_compile_tidies_up():
    model = parse_model("g (int64[n] x) => (y) { y = Gather(table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1 << 25, "f"), "table"))
    cli(saved(clean()), "-o", "out.so")
    before = Path("out.so").read_bytes()
    compiler = subprocess.Popen([COMPILER, saved(model, "large.onnx"), "-o", "out.so"])
    while not any((entry / "library.so").exists() for entry in Path().iterdir()):
        assert compiler.poll() is None
    compiler.kill()
    compiler.wait()
    assert Path("out.so").read_bytes() == before

    (left,) = Path().glob(".onnx2so-*")
    os.utime(left, (time.time() - 3600,) * 2)
    cli("model.onnx", "-o", "out.so")
    assert not left.exists()


@pytest.mark.parametrize("suffix", ["textproto", "json", "onnxtxt"])
def test_each_form_that_onnx_saves(suffix):
    model = onnx.load(DEMO / "digits.onnx")
    onnx.save(model, file := Path(f"digits.{suffix}"))
    feed = {"image": np.load(DEMO / "digit.npy")}
    found = onnx2so.load(onnx2so.compile(file, "digits.so")).run(None, feed)
    np.testing.assert_allclose(found, oracle(DEMO / "digits.onnx").run(None, feed), atol=1e-4)
    file.write_text(file.read_text()[:400])
    with pytest.raises(onnx2so.CompileError, match=r"does not parse|is JSON, but"):
        onnx2so.compile(file, "digits.so")
