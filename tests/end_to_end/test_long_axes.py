"""An input's dimension is below 2^31, but an axis that a model derives from it need not be."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onnx2so
from tests.end_to_end.support import parse_model

X = np.arange(1000).astype("B")
LENGTH = X.size * 5_000_000
# Fusion never stores these.
LONG = {
    "tile": "times = Constant<value_ints = [5000000]>() long = Tile(x, times)",
    "reshape": """rows = Constant<value_ints = [5000000, 1]>() all = Constant<value_ints = [-1]>()
        wide = Expand(x, rows) long = Reshape(wide, all)""",
}
SLICES = [
    (2**31 + 52, 2**31 + 64, 1),
    (2**31 - 9, 2**31 - 1, 1),
    (2**32 + 5, 2**32 - 5, -1),
    (-(2**31) - 20, -(2**31) - 10, 1),
    (3, 2**63 - 1, 2**31 + 7),
    (-1, -(2**63), -(2**31) - 1),
]


def session_of(graph):
    return onnx2so.load(onnx2so.compile(parse_model(graph), "model.so"))


@pytest.mark.parametrize("how", LONG)
@pytest.mark.parametrize("are_fed", [False, True])
def test_a_slice_reaches_past_2_to_the_31(how, are_fed):
    inputs, constants, outputs, nodes = ["uint8[n] x"], ["int64[1] axes = {0}"], [], [LONG[how]]
    feed = {"x": X}
    for k, (start, end, step) in enumerate(SLICES):
        for name, value in ((f"start{k}", start), (f"end{k}", end)):
            if are_fed:
                inputs.append(f"int64[1] {name}")
                feed[name] = np.array([value])
            else:
                constants.append(f"int64[1] {name} = {{{value}}}")
        constants.append(f"int64[1] step{k} = {{{step}}}")
        outputs.append(f"uint8[?] y{k}")
        nodes.append(f"y{k} = Slice(long, start{k}, end{k}, axes, step{k})")
    signature = f"g ({', '.join(inputs)}) => ({', '.join(outputs)})"
    session = session_of(f"{signature} <{', '.join(constants)}> {{ {' '.join(nodes)} }}")
    for found, bounds in zip(session.run(None, feed), SLICES, strict=True):
        assert_array_equal(found, X[np.array(range(LENGTH)[slice(*bounds)]) % X.size], strict=True)


def test_a_gather_and_a_shape_reach_past_2_to_the_31():
    session = session_of(
        f"""g (uint8[n] x, int64[3] at) => (uint8[3] y, int64[1] shape) {{
          {LONG["tile"]} y = Gather(long, at) shape = Shape(long)
        }}"""
    )
    at = np.array([2**31 + 1, 2**32 + 2, -(2**31) - 3])
    found, shape = session.run(None, {"x": X, "at": at})
    assert_array_equal(found, X[at % X.size], strict=True)
    assert shape.tolist() == [LENGTH]


def test_an_axis_that_is_too_long_to_resample_is_an_error():
    session = session_of(
        f"""g (uint8[n] x) => (uint8[2] y) <int64[1] sizes = {{2}}> {{
          {LONG["tile"]} y = Resize(long, , , sizes)
        }}"""
    )
    with pytest.raises(onnx2so.RunError, match=r"Resize.*2\^31 elements or more"):
        session.run(None, {"x": X})
