"""`--max-error`. Its choices depend on timings, so only the bound and the files are tested."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx2so
from tests.end_to_end.schedules import model_of, normal
from tests.end_to_end.support import cli, oracle, report

# The first layer feeds a steep function, and the last adds little to the result.
GRAPH = """g (float[m, 512] x) => (y) {
  [steep] p = MatMul(x, a)  s = Sin(p)
  [middle] q = MatMul(s, b)
  [faint] r = MatMul(q, c)  y = Add(q, r) }"""


def write_samples(folder, count):
    for k in range(count):
        Path(f"{folder}/test_data_set_{k}").mkdir(parents=True)
        np.save(f"{folder}/test_data_set_{k}/input_0.npy", normal(48, 512))


@pytest.fixture(autouse=True)
def files():
    a, b, c = normal(512, 512) / 4, normal(512, 512) / 22, normal(512, 512) / 3000
    onnx.save(model_of(GRAPH, a=a, b=b, c=c), "model.onnx")
    write_samples("samples", 10)


def fresh_error(library):
    feed = {"x": normal(48, 512)}
    (found,), (wanted,) = (
        onnx2so.load(library).run(None, feed),
        oracle("model.onnx").run(None, feed),
    )
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("bound", "too_coarse"), [(5e-5, ["tf32", "bf16", "int8"]), (5e-3, ["bf16", "int8"])]
)
def test_the_bound_holds_and_the_choices_give_the_same_bytes(bound, too_coarse):
    done = cli("model.onnx", f"--max-error={bound}", "--data=samples")
    assert "on the 5 samples that steered the choice" in done.stdout
    assert done.stderr == ""
    assert fresh_error("model.so") < bound
    chosen = json.loads(Path("model.choices.json").read_text())["precisions"]
    assert set(chosen) == {"steep", "middle", "faint"}
    assert chosen["steep"] not in too_coarse
    assert report("inspect", "model.so")["build"]["precisions"] == chosen
    cli("verify", "model.onnx", "model.so")

    Path("again").mkdir()
    cli("model.onnx", "--choices=model.choices.json", "-o", "again/model.so")
    assert Path("again/model.so").read_bytes() == Path("model.so").read_bytes()


def test_a_layer_is_allowed_only_what_was_measured():
    """No CPU would gain by rounding so short a sum."""
    graph = "g (float[m, 512] x) => (y) { [long] p = MatMul(x, a)  [short] y = MatMul(p, b) }"
    onnx.save(model_of(graph, a=normal(512, 8), b=normal(8, 4)), "model.onnx")
    cli("model.onnx", "--max-error=0.5", "--data=samples")
    assert json.loads(Path("model.choices.json").read_text())["precisions"]["short"] == "f32"


def test_choices_may_be_written_by_hand():
    choices = {"onnx2so_choices": 1, "precisions": {"middle": "int8"}}
    Path("mine.json").write_text("\ufeff" + json.dumps(choices, indent=1), newline="\r\n")
    library = onnx2so.compile("model.onnx", "model.so", choices=Path("mine.json"))
    assert fresh_error(library) < 2e-2
    cli("verify", "model.onnx", "model.so")


def test_a_variant_keeps_the_choices():
    graph = "g (float[m, 512] x, float[1] k) => (y) { s = Mul(x, k)  [only] y = MatMul(s, w) }"
    onnx.save(model_of(graph, w=normal(512, 512), k=np.ones(1, "f")), "tied.onnx")
    Path("mine.json").write_text('{"onnx2so_choices": 1, "precisions": {"only": "int8"}}')
    session = onnx2so.load(onnx2so.compile("tied.onnx", "tied.so", choices="mine.json"))
    x = normal(9, 512)
    (plain,), (fed,) = (session.run(None, {"x": x, **k}) for k in ({}, {"k": np.ones(1, "f")}))
    np.testing.assert_allclose(fed, plain, atol=1e-4)


def test_python_says_that_the_samples_are_few(capsys):
    write_samples("few", 4)
    with pytest.warns(onnx2so.CompileWarning, match="4 samples are few"):
        onnx2so.compile("model.onnx", "model.so", max_error=0.5, data="few", choices="kept.json")
    assert "Beside float32" in capsys.readouterr().out
    assert Path("kept.json").exists()
    assert not Path("model.choices.json").exists()


def test_a_zoo_chooses_on_a_models_own_data():
    entry = {"path": "model.onnx", "data": "samples", "flags": ["--max-error=1e-2"]}
    Path("zoo.json").write_text(json.dumps({"format_version": 1, "models": [entry]}))
    cli("zoo", "zoo.json", "-o", "out", "--cache=cache")
    (library,) = Path("out").rglob("model.so")
    assert "precisions" in report("inspect", library)["build"]
    cli("zoo", "zoo.json", "-o", "again", "--cache=cache")
    (first,), (cached,) = (Path(name).rglob("model.choices.json") for name in ("out", "again"))
    assert cached.read_bytes() == first.read_bytes()


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--max-error=1e-3", 2, "needs samples"),
        ("--data=samples", 2, "needs a --max-error"),
        ("--max-error=0 --data=samples", 2, "above 0"),
        ("--max-error=1% --data=samples", 2, "needs a number"),
        ("--max-error=1e-3 --data=samples --precision=bf16", 2, "chooses for itself"),
        ("--max-error=1e-3 --data=samples/test_data_set_0", 1, "too few samples"),
        ("--max-error=1e-3 --data=samples --choices=model.onnx", 1, "model.onnx"),
        ("--max-error=1e-3 --data=samples --choices=./model.so", 2, "a file of their own"),
        ("--max-error=1e-3 --data=samples", 1, "onnx2so did not write this file"),
        ("--choices=model.choices.json", 1, '"onnx2so_choices": 1'),
        ("--choices=model.onnx", 1, "not a file of choices"),
        ("--choices=other.json", 1, "'fc9', which is no layer"),
        ("--choices=coarse.json", 1, "not 'int4'"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(flags, status, cause):
    for name, precisions in {"other": {"fc9": "tf32"}, "coarse": {"steep": "int4"}}.items():
        Path(f"{name}.json").write_text(
            json.dumps({"onnx2so_choices": 1, "precisions": precisions})
        )
    if "test_data_set_0" not in flags:
        Path("model.choices.json").write_text("{}")
    assert cause in cli("model.onnx", *flags.split(), status=status).stderr
    assert not Path("model.so").exists()
