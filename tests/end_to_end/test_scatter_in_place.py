"""A scatter writes over its operand where nothing else needs that."""

import numpy as np
import onnx
import pytest

from tests.end_to_end.schedules import check, ints, model_of, normal
from tests.end_to_end.support import cli, report

FILLING = """g (int64 n, float[m, 8] start, float[1, 8] row) => (y) {{
  y = Loop(n, "", start) <body = turn (int64 i, bool go, float[m, 8] old)
      => (bool more, float[m, 8] new) {{
    more = Identity(go)  place = Reshape(i, shape)  {nodes} }}> }}"""


@pytest.mark.parametrize(
    "nodes",
    [
        "new = ScatterND(old, place, row)",
        'once = ScatterND(old, place, row)  new = ScatterND<reduction = "add">(once, first, row)',
        "last = GatherND(old, first)  next = Add(last, row)  new = ScatterND(old, place, next)",
        "written = ScatterND(old, place, row)  new = Sub(written, old)",
    ],
)
def test_a_loop_that_fills_rows(nodes):
    model = model_of(FILLING.format(nodes=nodes), shape=ints(1, 1), first=ints(0)[None])
    feeds = [{"n": np.array(n), "start": normal(40, 8), "row": normal(1, 8)} for n in (0, 1, 40)]
    starts = [feed["start"].copy() for feed in feeds]
    check(model, "program", *feeds)
    assert all(np.array_equal(feed["start"], old) for feed, old in zip(feeds, starts, strict=True))


def test_filling_rows_needs_no_second_copy_of_them():
    model = model_of(FILLING.format(nodes="new = ScatterND(old, place, row)"), shape=ints(1, 1))
    onnx.save(model, "model.onnx")
    cli("model.onnx", "--dim=m=100000")
    assert report("inspect", "model.so")["arena"]["bytes"] < 1000


def test_an_operand_that_is_read_again_is_kept():
    model = model_of(
        """g (float[m, 8] x, int64[2, 1] at, float[2, 8] rows) => (y, z) {
          a = Exp(x)  b = ScatterND(a, at, rows)  y = Sub(b, a)
          c = Neg(x)  d = ScatterND(c, at, rows)  z = ReduceSum(d) }"""
    )
    check(model, "program", {"x": normal(9, 8), "at": ints(7, 2)[:, None], "rows": normal(2, 8)})
