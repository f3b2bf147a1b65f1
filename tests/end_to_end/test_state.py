"""Outputs that a context keeps as the inputs of its next run."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
from tests.end_to_end.support import cli, oracle, parse_model, report, write_model
from tests.end_to_end.test_c_api import COUNTING_ALLOCATOR, build_and_run

GRU = """g (float[1, batch, 5] h0, float[seq, batch, 3] x)
    => (float[1, batch, 5] hn, float[seq, 1, batch, 5] y) {
  y, hn = GRU<hidden_size = 5>(x, w, r, b, "", h0) }"""

# It looks up `ids`, which can fail after the sums have been made.
LEDGER = """g (float[past] log, float[n] x, float[2] total, int64[1] ids)
    => (float[all] longer, float[1] found, float[2] more) {
  sum = ReduceSum(x)  more = Add(total, sum)
  longer = Concat<axis = 0>(log, x)  found = Gather(longer, ids) }"""
LEDGER_STATE = {"longer": "log", "more": "total"}


def floats(*values):
    return np.array(values, "f")


def write_gru():
    rng = np.random.default_rng(0)
    model = parse_model(GRU)
    for name, shape in {"w": (1, 15, 3), "r": (1, 15, 5), "b": (1, 30)}.items():
        weights = rng.uniform(-1, 1, shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, "gru.onnx")
    frames = rng.normal(size=(12, 2, 3)).astype("f")
    hn, y = oracle("gru.onnx").run(None, {"x": frames, "h0": np.zeros((1, 2, 5), "f")})
    return frames, hn, y


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    library = tmp_path_factory.mktemp("ledger") / "ledger.so"
    return onnx2so.compile(parse_model(LEDGER), library, state=LEDGER_STATE, dims={"past": (0, 99)})


@pytest.mark.parametrize("level", [0, 3])
def test_a_gru_fed_in_pieces_gives_the_answer_of_one_long_run(level):
    frames, hn, y = write_gru()
    cli("gru.onnx", "--state", "hn=h0", f"-O{level}")
    session = onnx2so.load("gru.so", threads=1)
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == ["x", "y"]
    assert session.get_state_info() == [onnx2so.TensorInfo("h0", "tensor(float)", [1, "batch", 5])]

    pieces = [session.run(None, {"x": piece})[0] for piece in np.split(frames, [1, 5, 6])]
    assert_allclose(np.concatenate(pieces), y, atol=1e-5)
    assert_allclose(session.read_state()["h0"], hn, atol=1e-5)

    with pytest.raises(onnx2so.RunError, match=r"axis 1 of state 'h0' must have size 1.*reset"):
        session.run(None, {"x": frames[:, :1]})
    session.reset_state()
    assert_allclose(session.run(None, {"x": frames[:, :1]})[0], y[:, :, :1], atol=1e-5)

    session.set_state({"h0": y[7]})
    assert_allclose(session.run(None, {"x": frames[8:]})[0], y[8:], atol=1e-5)


def test_a_failed_call_leaves_the_state_and_sessions_share_none(ledger):
    session, other = onnx2so.load(ledger, threads=1), onnx2so.load(ledger, threads=1)
    assert session.run(None, {"x": [1.0, 2.0], "ids": [1]}) == [floats(2)]
    with pytest.raises(onnx2so.RunError, match="out of range"):
        session.run(None, {"x": [10.0], "ids": [3]})
    for values, message in [
        ({"total": floats(1)}, "state 'total' must have size 2 on axis 0, but it has size 1"),
        ({"log": np.zeros(100, "f")}, "state 'log' must have size at most 99"),
        ({"log": np.zeros((1, 1), "f")}, "must have rank 1"),
        ({"log": floats(), "total": np.zeros(2)}, "state 'total' must be float32"),
        ({"log": floats(9), "total": floats(1)}, "state 'total' must have size 2"),
        ({"log": floats(9), "total": floats([1, 1])}, "must have rank 1"),
        ({"log": np.zeros(100, "f"), "total": floats(1, 1)}, "at most 99"),
        ({"x": floats(1)}, r"no state 'x'; it has \['log', 'total'\]"),
    ]:
        with pytest.raises(onnx2so.RunError, match=message):
            session.set_state(values)
    np.testing.assert_equal(session.read_state(), {"log": [1, 2], "total": [3, 3]})
    np.testing.assert_equal(other.read_state(), {"log": [], "total": [0, 0]})

    with pytest.raises(onnx2so.RunError, match=r"'log' would outgrow .*past must be at most 99"):
        session.run(None, {"x": np.ones(98, "f"), "ids": [0]})
    np.testing.assert_equal(session.read_state(), {"log": [1, 2], "total": [3, 3]})
    assert session.run(None, {"x": np.full(97, 7, "f"), "ids": [98]}) == [floats(7)]


def test_state_whose_size_depends_on_data_and_a_model_with_nothing_else():
    positive = """g (float[kept] before, float[n] x) => (float[k] after) <float zero = {0}> {
      all = Concat<axis = 0>(before, x)  keep = Greater(all, zero)  after = Compress(all, keep) }"""
    session = onnx2so.load(
        onnx2so.compile(parse_model(positive), "p.so", state={"after": "before"})
    )
    for piece in [floats(1, -2, 3), floats(-4), floats(*range(-20, 20))]:
        assert session.run(None, {"x": piece}) == []
    assert_array_equal(session.read_state()["before"], [1, 3, *range(1, 20)])

    swap = "g (int64 a, int64 b) => (int64 c, int64 d) { c = Identity(b)  d = Add(a, b) }"
    session = onnx2so.load(onnx2so.compile(parse_model(swap), "s.so", state={"c": "a", "d": "b"}))
    session.set_state({"b": 1})
    for _ in range(10):
        session.run(None, {})
    assert session.read_state() == {"a": 55, "b": 89}


def test_state_beside_sequences_which_cannot_be_state():
    model = parse_model("""g (float[2] total, seq(float[2]) xs) => (float[2] more, seq(float) ys)
      <int64 zero = {0}> {
      x = SequenceAt(xs, zero)  more = Add(total, x)  ys = SequenceInsert(xs, more) }""")
    session = onnx2so.load(onnx2so.compile(model, "m.so", state={"more": "total"}), threads=1)
    session.run(None, {"xs": [floats(1, 2)]})
    (ys,) = session.run(None, {"xs": [floats(10, 20), floats(0, 0)]})
    assert_array_equal(ys, [[10, 20], [0, 0], [11, 22]])
    with pytest.raises(onnx2so.CompileError, match="'ys' is not a tensor"):
        onnx2so.import_model(model, state={"ys": "xs"})


def test_state_survives_the_text_of_a_module():
    text = str(onnx2so.import_model(parse_model(LEDGER), state=LEDGER_STATE))
    assert text.endswith('state "log" from "longer"\nstate "total" from "more"\n')
    session = onnx2so.load(onnx2so.compile(onnx2so.Module.parse(text), "ledger.so"), threads=1)
    session.run(None, {"x": [5.0], "ids": [0]})
    assert session.run(None, {"x": [6.0], "ids": [0]}) == [floats(5)]
    with pytest.raises(onnx2so.CompileError, match="among the last inputs and outputs"):
        onnx2so.Module.parse(text + 'state "x" from "found"')


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["log=longer"], "--state names the output 'log', which the model lacks"),
        (["more=sum"], "--state names the input 'sum', which the model lacks"),
        (
            ["found=total"],
            "'found' is f32[1], so it cannot feed the input 'total', which is f32[2]",
        ),
        (["found=ids"], "cannot feed the input 'ids', which is i64[1]"),
        (["longer=log", "more=log"], "gives the input 'log' more than one output"),
    ],
)
def test_pairs_that_cannot_be_state(pairs, message):
    options = [word for pair in pairs for word in ("--state", pair)]
    assert message in cli(write_model("ledger.onnx", LEDGER), *options, status=1).stderr


def test_subcommands(ledger):
    found = report("inspect", ledger)
    assert [(port["name"], port["shape"]) for port in found["state"]] == [
        ("log", ["past"]),
        ("total", [2]),
    ]
    assert found["build"]["state"] == LEDGER_STATE
    assert found["dims"]["past"] == {"min": 0, "max": 99}
    assert report("bench", ledger, "--dim", "n=2", "--runs", 60, "--threads", 1)["runs"] == 60

    write_gru()
    checks = report("verify", "gru.onnx", "--state", "hn=h0", "--threads", 1)["checks"]
    assert [check["reference"] for check in checks] == ["interpreter", "interpreter"]


PROGRAM = r"""
#include "ledger.h"

static onnx2so_context* context;
static onnx2so_status append(int64_t count) {
  const float x = 1;
  const int64_t id = 0;
  float found;
  return ledger_run(context, count, &x, &id, &found);
}

int main(void) {
  onnx2so_options options = {.struct_size = sizeof options, .threads = 1};
  onnx2so_tensor log = {.struct_size = sizeof log, .memory = ONNX2SO_MEMORY_CONTEXT};
  float sums[2];
  onnx2so_tensor total = {.struct_size = sizeof total, .data = sums, .bytes = 4};
  const int64_t shorter = 3;
  int turn, before, refused = 0;
  options.allocate = allocate;
  options.release = release;
  if (ledger_create(&options, &context, NULL)) return 1;

  for (turn = 0; turn < 90; ++turn) {
    failing = allocations + 1 + turn % 2;
    if (append(1) == ONNX2SO_OK) continue;
    ++refused, failing = 0;
    if (append(1)) return 2;
  }
  failing = 0;
  if (ledger_read_state(context, 1, &total)) puts(ledger_error(context));
  total.bytes = sizeof sums;
  if (ledger_read_state(context, 0, &log) || ledger_read_state(context, 1, &total)) return 3;
  printf("%d %g %d %d\n", (int)log.shape[0], sums[1], refused > 0, allocations < 30);
  if (ledger_read_state(context, 2, &log)) puts(ledger_error(context));
  if (ledger_set_state(context, 0, NULL) != ONNX2SO_ERROR_ARGUMENT) return 4;

  if (append(0)) return 5;
  before = allocations;
  for (turn = 0; turn < 5; ++turn) append(0);
  if (ledger_read_state(context, 0, &log)) return 6;
  log.shape = &shorter;
  if (ledger_set_state(context, 0, &log) || append(1) || ledger_read_state(context, 0, &log))
    return 7;
  printf("%d\n", (int)log.shape[0]);
  ledger_reset_state(context);
  for (turn = 0; turn < 90; ++turn) append(1);
  printf("%d\n", allocations - before);
  ledger_destroy(context);
  return held;
}
"""


def test_from_c_where_allocations_may_fail_and_steady_runs_make_none(ledger):
    assert build_and_run(
        COUNTING_ALLOCATOR + PROGRAM, f"-I{ledger.parent}", ledger
    ).splitlines() == [
        "state 'total' needs 8 bytes, but its buffer has 4",
        "90 90 1 1",
        "there is no state 2; the model has 2",
        "4",
        "0",
    ]


SETTING_BOTH = r"""
#include "ledger.h"

static float numbers[64] = {5, 6};
static const int64_t sizes[] = {2, 64};
static const size_t both[] = {1, 0}, twice[] = {1, 1};

static void show(onnx2so_context* context, onnx2so_status status) {
  onnx2so_tensor log = {.struct_size = sizeof log, .memory = ONNX2SO_MEMORY_CONTEXT}, total = log;
  if (status != ONNX2SO_OK) printf("%s: ", ledger_error(context));
  if (ledger_read_state(context, 0, &log) || ledger_read_state(context, 1, &total)) exit(2);
  printf("%d %g %g\n", (int)log.shape[0], *(float*)log.data, *(float*)total.data);
}

int main(void) {
  const onnx2so_options options = {
      .struct_size = sizeof options, .threads = 1, .allocate = allocate, .release = release};
  onnx2so_tensor tensors[2] = {{.struct_size = sizeof *tensors, .type = ONNX2SO_FLOAT32, .rank = 1,
                                .shape = sizes, .data = numbers, .bytes = sizeof numbers}};
  onnx2so_context* context;
  tensors[1] = tensors[0];
  if (ledger_create(&options, &context, NULL)) return 1;
  show(context, ledger_entry()->set_states(context, both, tensors, 2));
  numbers[0] = 7;
  show(context, ledger_entry()->set_states(context, twice, tensors, 2));
  show(context, ledger_entry()->set_states(context, NULL, tensors, 2));
  tensors[1].shape = sizes + 1;
  failing = allocations + 1;
  show(context, ledger_entry()->set_states(context, both, tensors, 2));
  failing = 0;
  show(context, ledger_entry()->set_states(context, both, tensors, 2));
  ledger_destroy(context);
  return held;
}
"""


def test_from_c_several_tensors_are_set_together_or_not_at_all(ledger):
    printed = build_and_run(COUNTING_ALLOCATOR + SETTING_BOTH, f"-I{ledger.parent}", ledger)
    assert printed.splitlines() == [
        "2 5 5",
        "state 1 is given twice: 2 5 5",
        "the indices of the state are null: 2 5 5",
        "out of memory: state 'log' needs 256 bytes: 2 5 5",
        "64 7 7",
    ]
