"""The execution provider, inside onnxruntime."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import onnx2so
from models.data_sets import data_sets, read_tensors
from tests.end_to_end.support import EXPORTS, oracle, parse_model

X = np.arange(-6, 6, dtype="f").reshape(3, 4)


@pytest.fixture(scope="module")
def devices():
    onnxruntime.register_execution_provider_library("onnx2so", onnx2so.provider_library())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == "onnx2so"]


@pytest.fixture
def start(devices, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE", str(tmp_path / "cache"))

    def session_of(model, entries=(), **given):
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        for key, value in dict(entries).items():
            options.add_session_config_entry(key, value)
        options.add_provider_for_devices(devices, given)
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return onnxruntime.InferenceSession(source, options, enable_fallback=False)

    return session_of


def nodes_run(session):
    """ "ours" for each of our nodes, and the operator of each other one."""
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {x["name"]: x["args"] for x in events if x["name"].endswith("_kernel_time")}
    return sorted("ours" if x["provider"] == "onnx2so" else x["op_name"] for x in nodes.values())


def check(session, model, *feeds):
    for feed in feeds:
        expected = oracle(model.SerializeToString()).run(None, feed)
        for found, wanted in zip(session.run(None, feed), expected, strict=True):
            assert np.shape(found) == np.shape(wanted)
            assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    return nodes_run(session)


@pytest.mark.parametrize("name", ["cnn_dynamo", "bert_legacy", "bert_optimised", "llama", "lstm"])
def test_a_whole_model_is_one_node(start, name):
    model = onnx.load(EXPORTS / name / "model.onnx")
    names = [port.name for port in model.graph.input]
    sets = data_sets(EXPORTS / name)
    feeds = [
        dict(zip(names, read_tensors(folder, "input").values(), strict=True)) for folder in sets
    ]
    assert check(start(EXPORTS / name / "model.onnx"), model, *feeds) == ["ours"]


@pytest.mark.parametrize(
    ("body", "nodes"),
    [
        ("n = NonZero(x)  y = Cast<to = 1>(n)", ["ours"]),
        (
            """m = ReduceMax<keepdims = 0>(x)  z = Constant<value = float {0}>()  c = Greater(m, z)
            a = Abs(x)  y = If(c) <then_branch = g1 () => (float[n, 4] p) { p = Neg(a) },
                                   else_branch = g2 () => (float[n, 4] q) { q = Exp(x) }>""",
            ["ours"],
        ),
        ("s = Cast<to = 8>(x)  t = Identity(s)  y = Cast<to = 1>(t)", ["ours"]),
    ],
)
def test_it_claims_the_most_that_compiles(start, body, nodes):
    model = parse_model(f"g (float[n, 4] x) => (y) {{ {body} }}")
    assert check(start(model), model, {"x": X}, {"x": X[:1]}) == nodes


def test_groups_on_either_side_of_an_operator_that_only_onnxruntime_has(start):
    model = parse_model("""g (float[n, 16, 2, 2] x) => (y) {
      a = Abs(x)  b = com.microsoft.nchwc.GlobalMaxPool(a)  c = Add(a, b)  d = Sqrt(c)
      e = com.microsoft.nchwc.GlobalMaxPool(d)  f = Neg(x)  y = Mul(e, f) }""")
    model.opset_import.add(domain="com.microsoft.nchwc", version=1)
    feed = {"x": np.resize(X, (3, 16, 2, 2))}
    assert check(start(model), model, feed) == ["GlobalMaxPool"] * 2 + ["ours"] * 3


def test_a_sequence_at_the_border_leaves_only_its_reader_out(start):
    model = parse_model("""g (seq(float[n, 4]) xs) => (y) {
      x = ConcatFromSequence<axis = 0>(xs)  a = Abs(x)  y = Sqrt(a) }""")
    assert check(start(model), model, {"xs": [X, X[:1]]}) == ["ConcatFromSequence", "ours"]


def test_an_input_of_any_rank_and_an_initializer_that_is_fed(start):
    model = parse_model("g (float[] x, float[1] w) => (y) <float[1] w = {3}> { y = Mul(x, w) }")
    feeds = [{"x": X}, {"x": X[0]}, {"x": X[None], "w": X[0, :1]}]
    assert check(start(model), model, *feeds) == ["ours"]


@pytest.mark.parametrize("threads", ["0", "2"])
def test_many_threads_run_one_session(start, model, feed, answer, threads):
    session = start(model, threads=threads)
    scales = range(200)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda k: session.run(["y"], {n: x * k for n, x in feed.items()}), scales)
    assert_allclose(list(found), [[answer * k] for k in scales])


def test_options_and_errors(start, model):
    start(model, precision="bf16", opt_level="2")
    (library,) = Path("cache").glob("*/*.so")
    build = onnx2so.load(library).get_manifest()
    assert (build["precision"], build["opt_level"]) == ("bf16", 2)
    for given, message in [({"state": "auto"}, "no option 'state'"), ({"cpu": "z80"}, "z80")]:
        with pytest.raises(Exception, match=message):
            start(model, **given)
    session = start(parse_model("g (float[n, 4] x, int64[1] i) => (y) { y = Gather(x, i) }"))
    with pytest.raises(Exception, match=r"onnx2so: .*out of range"):
        session.run(None, {"x": X, "i": np.array([3])})


@pytest.mark.parametrize("embeds", ["0", "1"])
def test_a_context_model_runs_without_compiling(start, model, feed, embeds, monkeypatch):
    Path("made").mkdir()
    entries = {"enable": "1", "embed_mode": embeds, "file_path": "made/context.onnx"}
    start(model, {f"ep.context_{key}": value for key, value in entries.items()})
    Path("made").rename("moved")
    assert len(list(Path("moved").iterdir())) == 2 - int(embeds)
    assert [node.op_type for node in onnx.load("moved/context.onnx").graph.node] == ["EPContext"]
    monkeypatch.setenv("ONNX2SO_CACHE", "unused")
    assert check(start("moved/context.onnx"), onnx.load(model), feed) == ["ours"]
    assert not Path("unused").exists()


@pytest.mark.parametrize("declared", ["float[n, 4] x, float[1] w", "float[] x"])
def test_a_context_model_takes_what_its_model_takes(start, declared):
    model = parse_model(f"g ({declared}) => (y) <float[1] w = {{3}}> {{ y = Mul(x, w) }}")
    start(model, {"ep.context_enable": "1", "ep.context_file_path": "context.onnx"})
    if "[]" in declared:
        assert not list(Path().glob("*.so"))
    else:
        assert check(start("context.onnx"), model, {"x": X}) == ["ours"]


def test_a_squeeze_whose_rank_depends_on_the_batch_is_left_out(start):
    model = parse_model("g (float[n, 4] x) => (y) { a = Abs(x)  s = Squeeze(a)  y = Neg(s) }")
    assert check(start(model), model, {"x": X}, {"x": X[:1]}) == ["Squeeze", "ours", "ours"]


def test_an_output_that_is_bound_to_the_buffer_of_an_input(start, model, feed, answer):
    session, both = start(model), onnxruntime.OrtValue.ortvalue_from_numpy(feed["shift"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", feed["x"])
    binding.bind_ortvalue_input("shift", both)
    binding.bind_ortvalue_output("y", both)
    session.run_with_iobinding(binding)
    assert_allclose(both.numpy(), answer)
