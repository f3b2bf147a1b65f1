"""The common exports of decoders, their caches, and `generate`."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from tests.end_to_end import decoders
from tests.end_to_end.decoders import HEADS, SIZE, WORDS
from tests.end_to_end.support import ROOT, cli, oracle, parse_model, report, weight_bytes
from tests.end_to_end.test_kv_cache import IDS, LLAMA, feed, in_one_run

SOURCE = np.array([[5, 9, 200, 31, 7]])
MERGED = ["encoder_model", "decoder_model_merged"]
SPLIT = ["encoder_model", "decoder_model", "decoder_with_past_model"]
DECODERS = {
    "genai": decoders.genai_export,
    "genai_window": lambda: decoders.genai_export(", local_window_size = 6"),
    "attention": decoders.attention_export,
    "window": lambda: decoders.window_export(16),
}


def greedy(scores, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(scores(tokens).argmax()))
    return tokens[len(prompt) :]


def llama_scores(tokens):
    return in_one_run(len(tokens), np.array([tokens]))[0][0, -1]


def llama(**options):
    return onnx2so.load(onnx2so.compile(LLAMA, "model.so", state="auto", cpu="native", **options))


def translation_library(files, **options):
    models = decoders.optimum_export()
    chosen = {name: models[name] for name in files}
    return onnx2so.compile(chosen, "model.so", state="auto", cpu="native", **options)


def check_translation(session):
    for source in [SOURCE, SOURCE[:, 2:]]:
        scores, seen = decoders.translator(source), []
        tokens = onnx2so.generate(
            session, [1], {"input_ids": source}, max_tokens=6,
            adjust=lambda before, row, seen=seen: seen.append(([1, *before], row.copy())),
        )  # fmt: skip
        assert list(tokens) == greedy(scores, [1], 6)
        for before, row in seen:
            assert_allclose(row, scores(before), atol=2e-3)


def check_steps(model, session, tolerance=1e-3):
    """A prompt and then single tokens, against onnxruntime with its cache fed back."""
    peer = oracle(model.SerializeToString())
    wanted = [port.name for port in session.get_inputs()]
    pasts = [port.name for port in session.get_state_info()]
    assert len(pasts) == 2
    cache = [np.zeros((1, HEADS, 0, SIZE), "f")] * 2
    for start, end in [(0, 5), *((k, k + 1) for k in range(5, 70))]:
        given = {name: x for name, x in feed(start, end, IDS[:1]).items() if name in wanted}
        expected, *cache = peer.run(None, given | dict(zip(pasts, cache, strict=True)))
        assert_allclose(session.run(None, given)[0], expected, atol=tolerance)
    assert_allclose(list(session.read_state().values()), cache, atol=tolerance)


@pytest.mark.parametrize("files", [MERGED, SPLIT])
def test_an_encoder_and_its_decoder_are_one_library(files):
    library = translation_library(files)
    check_translation(onnx2so.load(library))
    distinct = sum(decoders.WEIGHTS[name].nbytes for name in ["wq", "wk", "wv", "we", "table"])
    assert weight_bytes(library) < distinct + decoders.WEIGHTS["table"].nbytes


def test_each_subcommand_takes_an_entry():
    for name, model in decoders.optimum_export().items():
        onnx.save(model, f"{name}.onnx")
    files = [f"{name}.onnx" for name in SPLIT]
    cli(*files, "-o", "all.so")
    session = onnx2so.load("all.so")
    assert list(session.entries) == SPLIT
    (expected,) = oracle(files[0]).run(None, {"input_ids": SOURCE})
    assert_allclose(
        session.entries[SPLIT[0]].run(None, {"input_ids": SOURCE})[0], expected, atol=1e-5
    )
    np.save("ids.npy", SOURCE)
    cli("run", "all.so", "--entry", SPLIT[0], "-i", "ids.npy", "-o", "out")
    assert_allclose(np.load("out/output_0.npy"), expected, atol=1e-5)
    assert report("bench", "all.so", "--entry", SPLIT[1], "--runs=2")["runs"] == 2
    assert len(report("inspect", "all.so", "--entry", SPLIT[2])["inputs"]) == 5
    assert report("verify", files[2], "all.so", "--entry", SPLIT[2])["passed"]
    assert "decoder_model" in cli("run", "all.so", "--entry", "other", status=2).stderr


@pytest.mark.parametrize("name", DECODERS)
def test_a_cache_stays_in_place(name):
    model = DECODERS[name]()
    library = onnx2so.compile(model, "model.so", state="auto", cpu="native")
    check_steps(model, onnx2so.load(library))
    onnx.save(model, "model.onnx")
    text = cli("model.onnx", "--state", "auto", "--emit", "ir").stdout
    assert len(re.findall(r"along 2\b", text)) == 2


@pytest.mark.parametrize("name", ["genai", "window"])
def test_a_cache_survives_as_text(name):
    model = DECODERS[name]()
    module = onnx2so.transform.GrowStateInPlace()(onnx2so.import_model(model, state="auto"))
    again = onnx2so.Module.parse(text := str(module))
    assert str(again) == text
    check_steps(model, onnx2so.load(onnx2so.compile(again, "model.so")))


@pytest.mark.parametrize("name", ["genai", "attention"])
def test_a_cache_of_float16(name):
    model = DECODERS[name]()
    session = onnx2so.load(onnx2so.compile(model, "model.so", state="auto", cache="f16"))
    check_steps(model, session, 0.2)
    assert {x.dtype.name for x in session.read_state().values()} == {"float16"}


SCATTER = """g (float[2, 3, 8, 4] cache, float[2, 3, n, 4] fresh, int64[2] at, int64[1] pick)
  => (float[2, 3, 8, 4] kept, y) {
  kept = TensorScatter<mode = "MODE">(cache, fresh, at)  y = Gather<axis = 2>(kept, pick) }"""


def check_scatter(mode, **options):
    model = parse_model(SCATTER.replace("MODE", mode), 24)
    session = onnx2so.load(onnx2so.compile(model, "model.so", state="auto", **options))
    random, expected = np.random.default_rng(0), np.zeros((2, 3, 8, 4), "f")
    for starts in [[0, 2], [3, 5], *([[7, 6]] if mode == "circular" else [])]:
        given = {"fresh": random.random((2, 3, 3, 4), "f"), "at": starts}
        with pytest.raises(onnx2so.RunError, match="out of range"):
            session.run(None, given | {"pick": [8]})
        assert_array_equal(session.read_state()["cache"], expected)
        for row, start in enumerate(starts):
            expected[row][:, np.arange(start, start + 3) % 8] = given["fresh"][row]
        assert_array_equal(session.run(None, given | {"pick": [0]})[0], expected[:, :, :1])
    assert_array_equal(session.read_state()["cache"], expected)


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter_writes_in_place_and_a_failed_run_undoes_it(mode):
    check_scatter(mode)


def test_a_window_that_has_slid_cannot_be_cut_back():
    session = onnx2so.load(onnx2so.compile(DECODERS["window"](), "model.so", state="auto"))
    session.run(None, {"input_ids": IDS[:1, :10]})
    session.truncate_state(8)
    session.run(None, {"input_ids": IDS[:1, 8:20]})
    with pytest.raises(onnx2so.RunError, match="cannot be cut back"):
        session.truncate_state(8)


def test_a_pair_that_the_model_belies_is_refused():
    graph = """g (float[1, 2, n, 4] past_key, float[1, 2, m, 4] x) => (present_key, y) {
      present_key = Neg(x)  y = ReduceSum(past_key) }"""
    with pytest.raises(onnx2so.CompileError, match="present_key"):
        onnx2so.compile(parse_model(graph), "model.so", state="auto")


def check_rows_join_and_leave(**options):
    """Rows of 7, 3 and 0 positions go on together, as each would alone."""
    model = decoders.genai_export()
    library = onnx2so.compile(model, "model.so", state="auto", **options)
    batch, other = onnx2so.load(library), onnx2so.load(library)
    peer = oracle(model.SerializeToString())
    empty = {x.name: np.zeros((1, HEADS, 0, SIZE), "f") for x in batch.get_state_info()}

    def alone(tokens):
        return {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), int)}

    rows = [IDS[0, :7].tolist(), IDS[1, :3].tolist(), []]
    batch.run(None, alone(rows[0]))
    other.run(None, alone(rows[1]))
    batch.select_rows([0, (other, 0), None])
    for order in [[0, 1, 2], [2, 0, 0], [1, 0]]:
        batch.select_rows(order)
        rows = [[*rows[source], 10 + k] for k, source in enumerate(order)]
        mask = np.arange(max(map(len, rows))) < np.array([[len(row)] for row in rows])
        tokens = np.array([row[-1:] for row in rows])
        (logits,) = batch.run(None, {"input_ids": tokens, "attention_mask": mask.astype(int)})
        for found, row in zip(logits, rows, strict=True):
            assert_allclose(found[0], peer.run(None, alone(row) | empty)[0][0, -1], atol=1e-3)
    with pytest.raises(onnx2so.RunError, match="row 2"):
        batch.select_rows([2])


def test_rows_join_and_leave_a_batch():
    check_rows_join_and_leave(cpu="native")


def test_a_shorter_row_of_a_concatenated_cache_is_padded_in_front():
    batch, other = llama(), onnx2so.load("model.so")
    batch.run(None, feed(0, 6, IDS[:1]))
    other.run(None, feed(0, 2, IDS[1:]))
    batch.select_rows([0, (other, 0)])
    given = {
        "input_ids": np.array([[IDS[0, 6]], [IDS[1, 2]]]),
        "attention_mask": np.array([[1] * 7, [0] * 4 + [1] * 3]),
        "position_ids": np.array([[6], [2]]),
    }
    expected = [llama_scores(IDS[0, :7]), llama_scores(IDS[1, :3])]
    assert_allclose(batch.run(None, given)[0][:, 0], expected, atol=1e-4)


def plain_beam_search(scores, prompt, width, count):
    beams = [(0.0, list(prompt))]
    for _ in range(count):
        longer = []
        for total, tokens in beams:
            row = scores(tokens).astype(float)
            row -= np.logaddexp.reduce(row)
            longer += [(total + x, [*tokens, token]) for token, x in enumerate(row)]
        beams = sorted(longer, reverse=True)[:width]
    return beams[0][1][len(prompt) :]


def test_beams():
    found = onnx2so.generate(llama(), [3, 4], beams=3, max_tokens=7)
    assert list(found) == plain_beam_search(llama_scores, [3, 4], 3, 7)
    session = onnx2so.load(translation_library(MERGED))
    found = onnx2so.generate(session, [1], {"input_ids": SOURCE}, beams=4, max_tokens=5)
    assert list(found) == plain_beam_search(decoders.translator(SOURCE), [1], 4, 5)


def test_sampling_follows_the_scores_and_its_seed():
    session, shares = llama(), np.array([0.4, 0.3, 0.2, 0.1])

    def drawn(**options):
        def adjust(_, scores):
            scores[:] = -np.inf
            scores[:4] = np.log(shares)

        return list(onnx2so.generate(session, [1], adjust=adjust, max_tokens=1500, **options))

    for options, weights in [
        ({"temperature": 1}, shares),
        ({"temperature": 0.5}, shares**2),
        ({"temperature": 1, "top_k": 2}, shares * [1, 1, 0, 0]),
        ({"temperature": 1, "top_p": 0.8}, shares * [1, 1, 1, 0]),
    ]:
        counts = np.bincount(drawn(seed=1, **options), minlength=4)
        assert_allclose(counts / 1500, weights / weights.sum(), atol=0.04)
        assert_array_equal(counts == 0, weights == 0)
    assert drawn(temperature=1, seed=2) == drawn(temperature=1, seed=2) != drawn(temperature=1)
    assert drawn(suppress=[0], stop=1) == drawn(stop=0) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"top_k": 5}, "need a temperature"), ({"max_tokens": 0}, "at least 1"), ({}, "--state auto")],
)
def test_generate_names_what_is_wrong(library, options, message):
    with pytest.raises(ValueError, match=message):
        onnx2so.generate(onnx2so.load(library), [1], **options)


def test_the_greedy_loop_in_c_starts_from_any_folder():
    source = ROOT / "examples/generate/greedy.c"
    compiling, linking = re.findall(r" \*     (?:onnx2so|cc) \S+ (.*)", source.read_text())
    cli(LLAMA, "-o", "model.so", *compiling.split())
    subprocess.run(f"clang-22 {source} {linking}", shell=True, check=True)
    printed = subprocess.check_output([Path("greedy").absolute(), "6", "3", "4"], cwd="/")
    assert list(map(int, printed.split())) == greedy(llama_scores, [3, 4], 6)


def test_weights_beside_the_library():
    Path("here").mkdir()
    for name, files in [("a", MERGED), ("b", SPLIT[:1])]:
        models = {file: decoders.optimum_export()[file] for file in files}
        options = {"state": "auto"} if name == "a" else {}
        onnx2so.compile(models, f"here/{name}.so", external_weights=True, **options)
    Path("here").rename("there")
    check_translation(onnx2so.load("there/a.so"))
    weights = Path("there/a.weights")
    whole = weights.read_bytes()
    assert len(whole) > WORDS * HEADS * SIZE * 4
    for contents in [whole[:-100], Path("there/b.weights").read_bytes(), b"", None]:
        weights.unlink()
        if contents is not None:
            weights.write_bytes(contents)
        with pytest.raises(onnx2so.LoadError, match="weights"):
            onnx2so.load("there/a.so")
