"""A short run of `./dev differential`, and the proof that it can fail."""

import numpy as np
import pytest

import onnx2so
from tests.differential.__main__ import FAULTS, graph_of, try_seed
from tests.differential.judge import Finding
from tools.conformance.outcome import Verdict


@pytest.mark.parametrize("seed", range(120))
def test_a_generated_graph_shows_no_fault(seed, tmp_path):
    outcome = try_seed(tmp_path, str(seed))
    assert outcome.reason.splitlines()[0] not in FAULTS, outcome.reason


def test_a_wrong_operator_is_found_and_shrunk_to_one_node(tmp_path, monkeypatch):
    compile_rightly = onnx2so.compile

    def compile_wrongly(model, *arguments, **options):
        wrong = type(model).FromString(model.SerializeToString())
        for node in wrong.graph.node:
            node.op_type = node.op_type.replace("Sqrt", "Abs")
        return compile_rightly(wrong, *arguments, **options)

    def suits(graph):
        roots = [step.outputs[0] for step in graph.steps if step.operators == "Sqrt"]
        return len(graph.steps) > 4 and roots and np.isfinite(roots[0].arrays[0]).all()

    monkeypatch.setattr(onnx2so, "compile", compile_wrongly)
    seed = next(seed for seed in range(1000) if suits(graph_of(seed)))
    outcome = try_seed(tmp_path, str(seed))
    assert outcome.verdict == Verdict.FAILS
    assert outcome.reason.startswith(Finding.WRONG)
    assert " Sqrt: " in outcome.reason
    assert (tmp_path / str(seed) / "model.onnxtxt").read_text().count(" = Sqrt") == 1
    assert [path.name for path in (tmp_path / str(seed)).glob("test_*")] == ["test_data_set_0"]
