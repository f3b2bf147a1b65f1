"""The small models in cases/, each of which shows a kind of fault that compilers have had."""

from pathlib import Path

import numpy as np
import pytest

import onnx2so
from models.data_sets import data_sets, read_tensors
from tests.end_to_end.support import cli

CASES = Path(__file__).with_name("cases")
NAMES = sorted(model.parent.name for model in CASES.glob("*/model.onnx"))


def assert_matches_case(case, run):
    """`run` takes the inputs of each data set in turn."""
    assert data_sets(CASES / case)
    for data_set in data_sets(CASES / case):
        outputs = run(read_tensors(data_set, "input"))
        for found, expected in zip(outputs, read_tensors(data_set, "output").values(), strict=True):
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(found, expected, strict=True)
                continue
            rtol, atol = (2e-3, 1e-3) if expected.dtype == np.float16 else (1e-4, 1e-5)
            np.testing.assert_allclose(found, expected, rtol, atol, strict=True)


@pytest.mark.parametrize("case", NAMES)
@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_one_library_gives_the_stored_outputs_of_every_data_set(case, level):
    cli(CASES / case / "model.onnx", level)
    session = onnx2so.load("model.so")
    assert_matches_case(case, lambda feed: session.run(None, feed))
