"""Entries and caches on the GPU."""

import pytest

import onnx2so
from tests.end_to_end import test_generation as checks

pytestmark = pytest.mark.usefixtures("gpu")


def test_an_encoder_and_its_decoder():
    library = checks.translation_library(checks.MERGED, target="cuda", external_weights=True)
    checks.check_translation(onnx2so.load(library))


@pytest.mark.parametrize(
    ("name", "cache", "tolerance"),
    [("genai", "f32", 1e-3), ("genai", "f16", 0.2), ("window", "f32", 1e-3)],
)
def test_a_cache(name, cache, tolerance):
    model = checks.DECODERS[name]()
    library = onnx2so.compile(model, "model.so", state="auto", cache=cache, target="cuda")
    checks.check_steps(model, onnx2so.load(library), tolerance)


def test_a_failed_run_undoes_its_writes():
    checks.check_scatter("circular", target="cuda")


def test_rows_join_and_leave_a_batch():
    checks.check_rows_join_and_leave(target="cuda")
