"""State that grows in place, as a decoder's KV cache does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from tests.end_to_end.support import EXPORTS, cli, oracle, parse_model, report, write_model
from tests.end_to_end.test_c_api import COUNTING_ALLOCATOR, build_and_run

LLAMA = EXPORTS / "llama/model.onnx"
CACHE = [f"past_key_values.{layer}.{kind}" for layer in (0, 1) for kind in ("key", "value")]
BOUND = 200
IDS = np.random.default_rng(0).integers(0, 50, (2, BOUND + 1))


def feed(start, end, ids=IDS):
    return {
        "input_ids": ids[:, start:end],
        "attention_mask": np.ones((len(ids), end), np.int64),
        "position_ids": np.tile(np.arange(start, end), (len(ids), 1)),
    }


def in_one_run(end, ids=IDS):
    """onnxruntime's logits and cache."""
    empty = dict.fromkeys(CACHE, np.zeros((len(ids), 2, 0, 8), "f"))
    logits, *cache = oracle(LLAMA).run(None, feed(0, end, ids) | empty)
    return logits, cache


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    library = tmp_path_factory.mktemp("llama") / "llama.so"
    cli(LLAMA, "-o", library, "--state", "auto", "--dim", f"past_seq=0..{BOUND}")
    return library


@pytest.fixture
def session(llama):
    return onnx2so.load(llama, threads=1)


def test_one_library_prefills_and_decodes(session):
    assert [port.name for port in session.get_state_info()] == CACHE
    logits, cache = in_one_run(9)
    steps = [session.run(None, feed(*span))[0] for span in [(0, 5), (5, 6), (6, 7), (7, 9)]]
    assert_allclose(np.concatenate(steps, 1), logits, atol=1e-4)
    assert_allclose(list(session.read_state().values()), cache, atol=1e-4)


def test_a_cache_can_be_set_and_cut_back(session):
    session.set_state(dict(zip(CACHE, in_one_run(9)[1], strict=True)))
    for length, message in [(10, "its length is only 9"), (-1, "its length is at least 0")]:
        with pytest.raises(onnx2so.RunError, match=f"cannot be cut back to {length}: {message}"):
            session.truncate_state(length)
    session.truncate_state(4)
    assert_allclose(list(session.read_state().values()), in_one_run(4)[1], atol=1e-4)

    other = np.concatenate([IDS[:, :4], IDS[:, 20:23]], 1)
    (logits,) = session.run(None, feed(4, 7, other))
    assert_allclose(logits, in_one_run(7, other)[0][:, 4:], atol=1e-4)
    session.truncate_state(0)
    assert_allclose(session.run(None, feed(0, 2))[0], in_one_run(2)[0], atol=1e-4)


def test_a_run_past_the_bound_or_with_a_bad_token_leaves_the_cache(session):
    session.run(None, feed(0, BOUND - 1))
    before = session.read_state()
    with pytest.raises(onnx2so.RunError, match=f"its bound: past_seq must be at most {BOUND}"):
        session.run(None, feed(BOUND - 1, BOUND + 1))
    with pytest.raises(onnx2so.RunError, match="out of range"):
        session.run(None, feed(BOUND - 1, BOUND, IDS + 50))
    np.testing.assert_equal(session.read_state(), before)
    (logits,) = session.run(None, feed(BOUND - 1, BOUND))
    assert_allclose(logits, in_one_run(BOUND)[0][:, -1:], atol=1e-4)


def test_generating_takes_a_prompt_in_pieces_and_reuses_what_is_cached(session, monkeypatch):
    monkeypatch.setattr("onnx2so._decoder.PIECE", 4)
    first, second = IDS[0, :10].tolist(), [*IDS[0, :6].tolist(), *IDS[1, :3].tolist()]
    for prompt, cached in [(first, 0), (second, 6), (second, 8)]:
        tokens = [*prompt, *onnx2so.generate(session, prompt, max_tokens=8, cached=cached)]
        logits, cache = in_one_run(len(tokens) - 1, np.array([tokens]))
        assert tokens[len(prompt) :] == logits[0, len(prompt) - 1 :].argmax(-1).tolist()
        assert_allclose(list(session.read_state().values()), cache, atol=1e-4)


DECODING = rf"""
#include "llama.h"

int main(void) {{
  static int64_t ids[{BOUND + 1}], mask[{BOUND + 1}], positions[{BOUND + 1}];
  float logits[2 * 50];
  onnx2so_options options = {{.struct_size = sizeof options, .threads = 2}};
  onnx2so_tensor key = {{.struct_size = sizeof key, .memory = ONNX2SO_MEMORY_CONTEXT}};
  onnx2so_context* context;
  int length, before;
  for (length = 0; length <= {BOUND}; ++length) mask[length] = 1, positions[length] = length;
  options.allocate = allocate;
  options.release = release;
  if (llama_create(&options, &context, NULL)) return 1;

  if (llama_run(context, 1, 2, 2, ids, mask, positions, logits)) return 2;
  before = allocations;
  length = 2;
  while (!llama_run(context, 1, 1, length + 1, ids, mask, positions + length, logits)) ++length;
  if (llama_truncate_state(context, 7)) return 3;
  if (llama_run(context, 1, 2, 9, ids, mask, positions + 7, logits)) return 4;
  printf("%d %d ", length, allocations - before);
  if (llama_read_state(context, 0, &key)) return 5;
  printf("%d", (int)key.shape[2]);
  llama_destroy(context);
  return held;
}}
"""


def test_from_c_no_step_after_the_first_allocates(llama):
    assert "which grows along axis 2" in llama.with_suffix(".h").read_text()
    printed = build_and_run(COUNTING_ALLOCATOR + DECODING, f"-I{llama.parent}", llama)
    assert printed == f"{BOUND} 0 9"


def test_bench_invents_a_cache_that_no_run_makes_longer(llama):
    words = ["bench", llama, "--runs=3", "--threads=1", f"--dim=total_seq={BOUND}"]
    assert report(*words, f"--dim=past_seq={BOUND - 1}")["runs"] == 3
    assert "would outgrow its bound" in cli(*words, f"--dim=past_seq={BOUND}", status=1).stderr


def test_verify_follows_a_cache():
    model = write_model("m.onnx", READS_EVERY_LENGTH)
    checks = report("verify", model, "--state", "auto", "--threads", 1)["checks"]
    assert [check["outputs"][0]["shape"] for check in checks] == [[2, 0, 3], [2, 4, 3]]


# It adds a constant too, and reads the cache as it was, halfway, inside a branch and as an output.
READS_EVERY_LENGTH = """g (float[2, p, 3] past, float[2, n, 3] x, bool flip)
    => (float[2, p, 3] old, float[2, q, 3] present, float[2, r, 3] half, float[2, q, 3] chosen)
    <float[2, 1, 3] mark = {1, 2, 3, 4, 5, 6}> {
  half = Concat<axis = 1>(past, x)  present = Concat<axis = 1>(half, mark)  old = Neg(past)
  chosen = If(flip) <then_branch = a () => (float[2, q, 3] t) { t = Neg(present) },
                     else_branch = b () => (float[2, q, 3] e) { e = Identity(present) }> }"""


@pytest.mark.parametrize("level", [0, 3])
def test_whatever_reads_an_unbounded_cache_sees_its_values(level):
    model = write_model("m.onnx", READS_EVERY_LENGTH)
    session = onnx2so.load(onnx2so.compile(model, "m.so", state="auto", opt_level=level))
    rng, past = np.random.default_rng(0), np.zeros((2, 0, 3), "f")
    for step, length in enumerate([3, 0, 1, 40, 2]):
        inputs = {"x": rng.normal(size=(2, length, 3)).astype("f"), "flip": np.array(step % 2 == 0)}
        old, past, *others = oracle(model).run(None, inputs | {"past": past})
        np.testing.assert_equal(session.run(None, inputs), [old, *others])
        assert_array_equal(session.read_state()["past"], past)
    session.truncate_state(2)
    assert_array_equal(session.read_state()["past"], past[:, :2])


def test_a_cache_survives_the_text_of_a_module():
    module = onnx2so.import_model(parse_model(READS_EVERY_LENGTH), state="auto")
    text = str(onnx2so.transform.GrowStateInPlace()(module))
    assert text.endswith('state "past" from "present" along 1\n')
    assert str(onnx2so.Module.parse(text)) == text
    session = onnx2so.load(onnx2so.compile(onnx2so.Module.parse(text), "m.so"), threads=1)
    x = np.arange(12, dtype="f").reshape(2, 2, 3)
    session.run(None, {"x": x, "flip": True})
    assert_array_equal(session.run(None, {"x": x, "flip": True})[0][:, :2], -x)
    with pytest.raises(onnx2so.CompileError, match="with the axis that it grows along first"):
        onnx2so.Module.parse(text.replace("along 1", "along 2"))


def test_only_state_that_grows_can_be_cut_back():
    newest_first = """g (float[p] past_log, float[n] x) => (float[q] present_log) {
      present_log = Concat<axis = 0>(x, past_log) }"""
    session = onnx2so.load(onnx2so.compile(parse_model(newest_first), "m.so", state="auto"))
    for x in [1.0, 2.0]:
        session.run(None, {"x": [x]})
    with pytest.raises(onnx2so.RunError, match="no state can be cut back"):
        session.truncate_state(1)
    assert_array_equal(session.read_state()["past_log"], [2, 1])


def test_auto_takes_no_ordinary_input_for_state():
    model = write_model("m.onnx", "g (float[2] x_in) => (float[2] x_out) { x_out = Neg(x_in) }")
    error = cli(model, "--state", "auto", status=1).stderr
    assert "--state auto found no output" in error
    assert "inputs are: x_in" in error
    with pytest.raises(ValueError, match=r"state cannot be .* needs NAME=VALUE"):
        onnx2so.import_model(model, state="x_out")
