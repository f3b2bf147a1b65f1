"""Which kind of kernel each layer becomes, and what a user is told when it is a slow one."""

from collections import Counter

import numpy as np
import onnx
import pytest

from tests.end_to_end.support import EXPORTS, cli, parse_model, report, write_model

# A model, the sizes that fix it, and the launches of each kind but "elementwise".
MODELS = [
    ("cnn_legacy", "batch=2 height=48 width=40", {"conv": 8, "window": 2, "rows": 2, "matmul": 1}),
    ("bert_legacy", "batch=2 seq=20", {"matmul": 9, "attention": 2, "rows": 5}),
    (
        "llama",
        "batch=1 seq=1 past_seq=30 total_seq=31",
        {"matmul": 10, "attention": 2, "rows": 5},
    ),
    ("lstm", "batch=2 seq=40", {"matmul": 4}),
]


def kernels_of(model, *flags):
    cli(model, "--cpu", "native", "-o", "model.so", *flags)
    return report("inspect", "model.so")["kernels"]


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(("name", "sizes", "kinds"), MODELS)
def test_the_kinds_of_common_models(name, sizes, kinds, is_fixed):
    dims = [f"--dim={size}" for size in sizes.split()] if is_fixed else []
    # Whether Winograd's method is one kernel or three depends on the caches.
    kernels = kernels_of(EXPORTS / name / "model.onnx", "--disable-pass=UseWinograd", *dims)
    assert Counter(k["kind"] for k in kernels if k["kind"] != "elementwise") == kinds
    assert all(k["plan"] for k in kernels)
    assert not any(k["declined"] for k in kernels)


def test_bench_shows_the_kinds_and_plans_that_inspect_does():
    def described(kernels):
        return {(k["name"], k["kind"], k["plan"]) for k in kernels}

    kernels = kernels_of(EXPORTS / "bert_legacy/model.onnx", "--dim=batch=1", "--dim=seq=8")
    assert described(report("bench", "model.so", "--profile")["kernels"]) == described(kernels)
    for words in (["inspect"], ["bench", "--profile"]):
        text = cli(*words, "model.so").stdout
        assert all(k["plan"] in text for k in kernels)


def test_an_attention_that_cannot_be_fused_says_why():
    model = write_model(
        "model.onnx",
        """g (float[n, 16] q, float[16, m] k, float[m, 16] v) => (y, weights) {
          scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, v) }""",
    )
    reason = "attention: its scores or weights are read elsewhere too"
    assert reason in [k["declined"] for k in kernels_of(model)]
    assert reason in cli("inspect", "model.so").stdout


def test_a_compile_names_a_kernel_that_will_be_slow():
    """A table look-up at each step of a sum leaves nothing to vectorise."""
    model = parse_model("""g (float[4096] table, int64[2000, 1] a, int64[1, 2000] b) => (y) {
      sum = Add(a, b)  place = Mod(sum, size)  found = Gather(table, place)
      [total] y = ReduceSum(found, axes) }""")
    constants = {"size": np.int64(4093), "axes": np.array([1])}
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, constants.values(), constants))
    onnx.save(model, "model.onnx")
    assert "will be slow" in cli("model.onnx").stderr


@pytest.mark.parametrize("name", [name for name, _, _ in MODELS])
def test_a_compile_is_silent_on_ordinary_models(name):
    assert cli(EXPORTS / name / "model.onnx", "-o", "model.so").stderr == ""
