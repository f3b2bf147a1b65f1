"""The random operators have the right distributions, and no two draws share their numbers."""

import json
import math
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx2so
import onnx2so.backend
from tests.end_to_end.support import cli, parse_model
from tests.end_to_end.test_c_api import build_and_run

COUNT = 50_000

# Each kind of node that may lack a seed, and last one that has its own.
NOISY = """g () => (uniform, normal, flags, classes, dropped, rows, fixed)
    <float half = {0.5}, bool yes = {1}, int64 two = {2}, int64[2] shape = {1, 64}> {
  chances = Expand(half, shape)
  uniform = RandomUniform<shape = [64]>()
  normal = RandomNormalLike(chances)
  flags = Bernoulli(chances)
  classes = Multinomial<sample_size = 16>(chances)
  dropped = Dropout(chances, half, yes)
  rows = Loop(two, "") <body = turn (int64 t, bool go) => (bool again, row) {
    again = Identity(go)
    row = RandomUniform<shape = [64]>()
  }>
  fixed = RandomUniform<shape = [64], seed = 0.0>()
}"""
UNSEEDED_DIFFER = [False] * 6 + [True]


def session(graph, threads=1, **options):
    library = onnx2so.compile(parse_model(graph, opset=22), "model.so", **options)
    return onnx2so.load(library, threads=threads, seed=0)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    model = tmp_path_factory.mktemp("noisy") / "noisy.onnx"
    onnx.save(parse_model(NOISY, opset=22), model)
    return onnx2so.compile(model, model.with_suffix(".so"))


def which_agree(first, second):
    return [np.allclose(a, b, atol=1e-5) for a, b in zip(first, second, strict=True)]


def assert_follows(samples, cumulative):
    """Kolmogorov and Smirnov's test, which a right generator fails once in a thousand seeds."""
    expected = cumulative(np.sort(samples.astype("d").ravel()))
    distance = np.abs(expected - (np.arange(samples.size) + 0.5) / samples.size).max()
    assert distance < 1.95 / math.sqrt(samples.size)


def assert_unrelated(*draws):
    correlations = np.corrcoef([draw.ravel() for draw in draws]) - np.eye(len(draws))
    assert np.abs(correlations).max() < 4.5 / math.sqrt(draws[0].size)


def assert_share(flags, chance):
    assert abs(flags.mean() - chance) <= 4 * math.sqrt(chance * (1 - chance) / flags.size)


@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("double", "d"), ("float16", "e")])
def test_uniform_and_normal_numbers(name, dtype):
    unit, uniform, normal = session(f"""g ({name}[n, 10] x) => (unit, uniform, normal) {{
      unit = RandomUniformLike(x)
      uniform = RandomUniformLike<low = -2.0, high = 6.0>(x)
      normal = RandomNormalLike<mean = 1.0, scale = 3.0, seed = 5.0>(x)
    }}""").run(None, {"x": np.zeros((COUNT // 10, 10), dtype)})
    assert unit.dtype == normal.dtype == dtype
    assert 0 <= unit.min() < unit.max() < 1
    assert_follows(uniform, lambda x: (x + 2) / 8)
    assert_follows(normal, np.vectorize(lambda x: (1 + math.erf((x - 1) / 3 / math.sqrt(2))) / 2))
    assert_unrelated(unit, uniform, normal, np.roll(normal, 1))


def test_equal_nodes_and_turns_of_a_loop_draw_apart():
    a, b, rows = session(f"""g (int64 turns) => (a, b, rows) {{
      a = RandomUniform<shape = [{COUNT}], seed = 1.0>()
      b = RandomUniform<shape = [{COUNT}], seed = 1.0>()
      rows = Loop(turns, "") <body = turn (int64 t, bool go) => (bool again, row) {{
        again = Identity(go)
        row = RandomUniform<shape = [{COUNT}], seed = 1.0>()
      }}>
    }}""").run(None, {"turns": 3})
    assert_unrelated(a, b, *rows)


def test_a_seed_fixes_the_numbers_at_every_level_and_thread_count():
    def draw(seed, **options):
        graph = f"g () => (y) {{ y = RandomUniform<shape = [{COUNT}], seed = {seed}>() }}"
        return session(graph, **options).run(None, {})[0]

    first = draw(1.0)
    np.testing.assert_array_equal(first, draw(1.0, threads=2, opt_level=0))
    assert_unrelated(first, draw(2.0))


def test_each_run_draws_anew_and_the_state_says_which():
    noise = session(f"g () => (y) {{ y = RandomNormal<shape = [{COUNT}]>() }}")
    draws = [noise.run(None, {})[0] for _ in range(3)]
    assert_unrelated(*draws)
    noise.set_state({"onnx2so.runs": 2})
    np.testing.assert_array_equal(noise.run(None, {})[0], draws[2])
    noise.reset_state()
    np.testing.assert_array_equal(noise.run(None, {})[0], draws[0])


def test_the_system_seeds_each_context_and_a_reset_keeps_its_seed(noisy):
    first, second = onnx2so.load(noisy), onnx2so.load(noisy)
    drawn = first.run(None, {})
    assert which_agree(drawn, second.run(None, {})) == UNSEEDED_DIFFER
    first.reset_state()
    second.reset_state()
    assert which_agree(drawn, second.run(None, {})) == UNSEEDED_DIFFER
    np.testing.assert_equal(first.run(None, {}), drawn)

    seed = first.read_state()["onnx2so.seed"]
    np.testing.assert_equal(onnx2so.load(noisy, seed=int(seed)).run(None, {}), drawn)
    second.set_state(first.read_state())
    np.testing.assert_equal(second.run(None, {}), first.run(None, {}))


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_a_context_takes_a_seed(noisy, seed):
    seeded = onnx2so.load(noisy, seed=seed)
    drawn = seeded.run(None, {})
    seeded.reset_state()
    np.testing.assert_equal(seeded.run(None, {}), drawn)
    np.testing.assert_equal(onnx2so.load(noisy, seed=seed).run(None, {}), drawn)
    for bit in [0, 63]:
        other = onnx2so.load(noisy, seed=seed ^ 1 << bit)
        assert which_agree(drawn, other.run(None, {})) == UNSEEDED_DIFFER


def test_the_back_end_takes_a_seed_and_none_may_be_negative(noisy):
    prepared = onnx2so.backend.prepare(parse_model(NOISY, opset=22), seed=5)
    np.testing.assert_equal(list(prepared.run([])), onnx2so.load(noisy, seed=5).run(None, {}))
    with pytest.raises(ValueError, match="seed must be"):
        onnx2so.load(noisy, seed=-1)


def test_the_children_of_a_fork_draw_apart_unless_the_seed_was_chosen(noisy):
    script = f"""
import os, onnx2so
sessions = [onnx2so.load({str(noisy)!r}, threads=1, seed=seed) for seed in [None, 1, None]]
sessions[2].set_state({{"onnx2so.seed": 1}})
for _ in range(2):
    if os.fork() == 0:
        break
    os.wait()
print([session.run(None, {{}})[0].tolist() for session in sessions], flush=True)"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    by_session = zip(*map(json.loads, lines), strict=True)
    assert [len(set(map(tuple, draws))) for draws in by_session] == [3, 1, 1]


def test_the_seed_from_c():
    session("g () => (y) { y = RandomUniform<shape = [2]>() }")
    source = r"""
#include <stdio.h>
#include "model.h"
int main(void) {
  const uint64_t seeds[] = {0, 0, 0, 0, 7, 7};
  for (int k = 0; k < 6; ++k) {
    const onnx2so_options options = {
        .struct_size = sizeof options, .seed = seeds[k], .has_seed = k == 2 || k == 3};
    onnx2so_context* context;
    float y[2];
    if (model_create(&options, &context, NULL) || model_run(context, y)) return 1;
    printf("%a %a\n", y[0], y[1]);
    model_destroy(context);
  }
  return 0;
}
"""
    lines = build_and_run(source, "./model.so").splitlines()
    assert [lines.index(line) for line in lines] == [0, 1, 2, 2, 4, 4]


def test_the_command_line_and_the_interpreter_follow_a_seed(noisy):
    def draw(file, *flags):
        cli("run", file, "-o", "out", *flags)
        return [np.load(f"out/output_{k}.npy") for k in range(len(UNSEEDED_DIFFER))]

    seed, model = 2**63 + 5, noisy.with_suffix(".onnx")
    drawn = onnx2so.load(noisy, seed=seed).run(None, {})
    for file in [noisy, model]:
        assert all(which_agree(draw(file, "--seed", seed), drawn))
        assert which_agree(draw(file), draw(file)) == UNSEEDED_DIFFER
    assert "--seed needs" in cli("run", noisy, "--seed=-1", status=2).stderr
    cli("verify", model, noisy)


def test_nodes_with_seeds_need_none_from_the_context():
    seeded = session("g () => (y) { y = RandomUniform<shape = [2], seed = 1.0>() }")
    assert [state.name for state in seeded.get_state_info()] == ["onnx2so.runs"]


def test_a_dropout_that_never_trains_needs_no_state():
    graph = "g (float[2] x) => (y) <float ratio = {0.5}, bool trains = {0}> {"
    assert session(graph + "y = Dropout(x, ratio, trains) }").get_state_info() == []


def test_bernoulli():
    chances = np.repeat(np.float32([[0], [0.3], [1]]), COUNT, 1)
    graph = "g (float[3, n] p) => (y) { y = Bernoulli<dtype = 9>(p) }"
    (flags,) = session(graph).run(None, {"p": chances})
    assert flags.dtype == bool
    for row, chance in zip(flags, [0, 0.3, 1], strict=True):
        assert_share(row, chance)


def test_multinomial():
    chances = np.float32([[0.5, 0, 0.2, 0.3, *[0] * 7], [1 / 11] * 11])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + np.float32([[90], [-90]])
    graph = f"g (float[2, n] x) => (y) {{ y = Multinomial<sample_size = {COUNT}>(x) }}"
    (classes,) = session(graph).run(None, {"x": logits})
    assert (classes.dtype, classes.shape) == (np.int32, (2, COUNT))
    for (row, which), chance in np.ndenumerate(chances):
        assert_share(classes[row] == which, chance)


def test_dropout_drops_only_in_training():
    dropout = session("""g (float[n] x, float ratio, bool trains) => (y, kept) {
      y, kept = Dropout<seed = 3>(x, ratio, trains)
    }""")
    x = np.arange(1, COUNT + 1, dtype="f")
    y, kept = dropout.run(None, {"x": x, "ratio": 0.75, "trains": True})
    assert_share(kept, 0.25)
    np.testing.assert_array_equal(y, x * kept * 4)
    y, kept = dropout.run(None, {"x": x, "ratio": 0.75, "trains": False})
    assert kept.all()
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("RandomNormal<shape = [2], dtype = 6>()", "cannot be of type i32"),
        ("RandomUniform<shape = [-1]>()", "must not be negative"),
        ("Multinomial<dtype = 1>(x)", "'dtype' cannot be f32"),
    ],
)
def test_a_wrong_attribute_is_refused(node, cause):
    with pytest.raises(onnx2so.CompileError, match=cause):
        session(f"g (float[1, 2] x) => (y) {{ y = {node} }}")
