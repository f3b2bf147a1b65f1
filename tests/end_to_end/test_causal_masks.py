"""Where a causal mask starts, in each attention operator, on a grid of lengths."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import onnx2so
from tests.end_to_end.support import oracle, parse_model

BATCH, HEADS, SIZE = 2, 2, 16
WIDTH = HEADS * SIZE
LENGTHS, PASTS = (1, 2, 3, 5, 9), (0, 1, 2, 7)
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f")


def assert_agrees(graph, feeds, level, judge=lambda model: oracle(model.SerializeToString())):
    model = parse_model(graph, 24)
    ours = onnx2so.load(onnx2so.compile(model, "model.so", opt_level=level))
    theirs = judge(model)
    for feed in feeds:
        shapes = str({name: value.shape for name, value in feed.items()})
        for found, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert_allclose(found, expected, 1e-4, 1e-5, err_msg=shapes, strict=True)


def operands(queries, keys, batch=BATCH):
    return {"q": normal(batch, queries, WIDTH), **{n: normal(batch, keys, WIDTH) for n in "kv"}}


def cache(length, batch=BATCH):
    return {name: normal(batch, HEADS, length, SIZE) for name in ("pk", "pv")}


QKV = f"float[b, n, {WIDTH}] q, float[b, m, {WIDTH}] k, float[b, m, {WIDTH}] v"
PAST = f"float[b, {HEADS}, p, {SIZE}] pk, float[b, {HEADS}, p, {SIZE}] pv"
Y = "float[?, ?, ?] y"
PRESENT = f"{Y}, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values"
STANDARD = f"Attention<is_causal = 1, q_num_heads = {HEADS}, kv_num_heads = {HEADS}>"
MULTI_HEAD = f"com.microsoft.MultiHeadAttention<unidirectional = 1, num_heads = {HEADS}>"

pytestmark = pytest.mark.parametrize("level", [0, 3])


@pytest.mark.parametrize("operator", [STANDARD, MULTI_HEAD])
def test_without_a_past(operator, level):
    feeds = [operands(n, m) for n, m in product(LENGTHS, LENGTHS)]
    assert_agrees(f"g ({QKV}) => ({Y}) {{ y = {operator}(q, k, v) }}", feeds, level)


def test_multi_head_attention_after_a_past(level):
    feeds = [operands(n, m) | cache(p) for n, m, p in product(LENGTHS, LENGTHS, PASTS)]
    call = f"{MULTI_HEAD}(q, k, v, , , , pk, pv)"
    assert_agrees(f"g ({QKV}, {PAST}) => ({PRESENT}) {{ y, keys, values = {call} }}", feeds, level)


def test_attention_after_a_past(level):
    """onnxruntime masks nothing for a lone query after a past, which departs from ONNX if there are
    several new keys. There the reference is the oracle."""
    graph = (
        f"g ({QKV}, {PAST}) => ({PRESENT}) {{ y, keys, values = {STANDARD}(q, k, v, , pk, pv) }}"
    )
    grid = list(product(LENGTHS, LENGTHS, PASTS))
    usual = [(n, m, p) for n, m, p in grid if n > 1 or m == 1 or p == 0]
    assert_agrees(graph, [operands(n, m) | cache(p) for n, m, p in usual], level)
    assert_agrees(graph, [operands(n, m) | cache(p) for n, m, p in grid], level, ReferenceEvaluator)


def test_in_a_padded_cache(level):
    feeds = [
        operands(n, m) | {"real": np.array([real, m])}
        for n, m in product(LENGTHS, LENGTHS)
        for real in range(1, m + 1)
    ]
    graph = f"g ({QKV}, int64[b] real) => ({Y}) {{ y = {STANDARD}(q, k, v, , , , real) }}"
    assert_agrees(graph, feeds, level)


def test_with_its_own_projection(level):
    graph = f"""g (float[b, n, {WIDTH}] x, float[{WIDTH}, {3 * WIDTH}] w, float[{3 * WIDTH}] bias,
        float[2, b, {HEADS}, p, {SIZE}] past) => ({Y}, float[?, ?, ?, ?, ?] present) {{
      y, present = com.microsoft.Attention<unidirectional = 1, num_heads = {HEADS}>
          (x, w, bias, , past)
    }}"""
    weights = {"w": normal(WIDTH, 3 * WIDTH) / 8, "bias": normal(3 * WIDTH)}
    feeds = [
        weights | {"x": normal(BATCH, n, WIDTH), "past": normal(2, BATCH, HEADS, p, SIZE)}
        for n, p in product(LENGTHS, PASTS)
    ]
    assert_agrees(graph, feeds, level)


@pytest.mark.parametrize("window", [-1, 2])
@pytest.mark.parametrize("positions", ["", ", ids"])
def test_grouped_queries(window, positions, level):
    """Only a first prompt or a single token may come in a batch."""
    graph = f"""g ({QKV}, {PAST}, int32[b] last, int32 total, float[40, 8] cos, float[40, 8] sin,
        int64[?, ?] ids) => ({PRESENT}) {{
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads = {HEADS},
          kv_num_heads = {HEADS}, do_rotary = 1, local_window_size = {window}>
          (q, k, v, pk, pv, last, total, cos, sin{positions})
    }}"""
    tables, feeds = {"cos": normal(40, 8), "sin": normal(40, 8)}, []
    for n, p in product(LENGTHS, PASTS):
        batch = BATCH if p == 0 or n == 1 else 1
        sizes = {"last": np.full(batch, n + p - 1, "i"), "total": np.array(n + p, "i")}
        ids = {"ids": RANDOM.integers(0, 20, (batch, n))}
        feeds.append(operands(n, n, batch) | cache(p, batch) | tables | sizes | ids)
    assert_agrees(graph, feeds, level)
