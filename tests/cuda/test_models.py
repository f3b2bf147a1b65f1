"""Whole models on the emulated GPU."""

import numpy as np
import pytest

import onnx2so
from models.data_sets import TOLERANCE, data_sets, read_tensors, relative_error
from tests.cuda.support import build
from tests.end_to_end.support import EXPORTS, oracle, report
from tests.end_to_end.test_cases import CASES, NAMES, assert_matches_case
from tests.end_to_end.test_kv_cache import CACHE, IDS, LLAMA, feed, in_one_run


@pytest.mark.parametrize("case", NAMES)
def test_a_case_gives_its_stored_outputs(gpu, case):
    session = onnx2so.load(build(CASES / case / "model.onnx"))
    assert_matches_case(case, lambda inputs: gpu.run(session, inputs))


@pytest.mark.parametrize("name", ["cnn_dynamo", "bert_dynamo", "llama", "lstm"])
def test_an_export_matches_onnxruntime_on_every_shape(gpu, name):
    model = EXPORTS / name / "model.onnx"
    library = build(model)
    assert {kernel["device"] for kernel in report("inspect", library)["kernels"]} == {"gpu"}
    session = onnx2so.load(library)
    for data_set in data_sets(model.parent):
        inputs = read_tensors(data_set, "input")
        for found, expected in zip(
            gpu.run(session, inputs), oracle(model).run(None, inputs), strict=True
        ):
            assert relative_error(found, expected) <= TOLERANCE


def test_a_cache_grows_on_the_gpu_and_can_be_read_set_and_cut_back(gpu):
    session = onnx2so.load(build(LLAMA, state="auto"))
    logits, cache = in_one_run(9)
    steps = [session.run(None, feed(*span))[0] for span in [(0, 5), (5, 6), (6, 9)]]
    np.testing.assert_allclose(np.concatenate(steps, 1), logits, atol=1e-4)
    np.testing.assert_allclose(list(session.read_state().values()), cache, atol=1e-4)

    session.reset_state()
    session.set_state(dict(zip(CACHE, cache, strict=True)))
    session.truncate_state(7)
    with pytest.raises(onnx2so.RunError, match="out of range"):
        session.run(None, feed(7, 8, IDS + 50))
    results = []
    downloaded = gpu.counting(
        "bytes_downloaded", lambda: results.extend(session.run(None, feed(7, 8)))
    )
    np.testing.assert_allclose(results[0], logits[:, 7:8], atol=1e-4)
    assert downloaded == results[0].nbytes
