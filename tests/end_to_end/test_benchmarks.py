"""The tools behind ./dev bench. Nothing here judges a time."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from models.bench import chart, probe
from models.bench.race import Race
from models.bench.zoo import check_outputs
from models.data_sets import write_tensors
from tests.end_to_end.support import ROOT, cli, parse_model

PAGE = """
| Model | Mean |
|---|--:|
| other | 9x |

| onnx2so | Peers | Mean | Worst |
|---|---|--:|--:|
| f32 | as they ship | 3.00x | 1.50x a<b |
"""


def test_the_chart_has_a_bar_for_the_mean_and_one_for_the_worst_model():
    assert chart.read_rows(PAGE) == [("f32, peers as they ship", "3.00x", "1.50x a<b")]
    svg = ElementTree.fromstring(chart.draw(chart.read_rows(PAGE)))
    *_, mean, worst = svg.iterfind("{*}rect")
    assert int(mean.get("width")) == pytest.approx(2 * int(worst.get("width")), abs=1)
    assert "1.50x a<b" in svg.itertext()


def test_the_manuals_chart_is_that_of_its_table():
    rows = chart.read_rows((ROOT / "docs/performance.md").read_text())
    assert (ROOT / "docs/performance.svg").read_text() == chart.draw(rows)


def test_a_speed_up_is_over_the_nearest_of_the_peers_that_are_named():
    race = Race({"onnx2so": [2, 4], "tf32": [1, 2], "a": [3, 6], "b": [8, 16]}, {})
    assert race.speed_up() == 0.5
    assert race.speed_up("tf32", ["a", "b", "absent"]) == 3


@pytest.mark.parametrize(
    ("body", "allows_a_percent"),
    [
        ("y = Relu(x)", False),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", True),
    ],
)
def test_only_quantised_activations_widen_the_check(body, allows_a_percent):
    onnx.save(parse_model(f"g (float[32] x) => (float[32] y) {{ {body} }}"), "model.onnx")
    cli("model.onnx")
    x, data_set = np.linspace(0, 1, 32, dtype="f"), Path("test_data_set_0")
    write_tensors(data_set, "input", {"x": x})

    def passes(y):
        write_tensors(data_set, "output", {"y": y})
        try:
            check_outputs(Path(), Path("model.so"))
        except RuntimeError:
            return False
        return True

    assert [passes(x), passes(x * 1.01), passes(x * 1.2)] == [True, allows_a_percent, False]


def test_the_peak_of_private_memory_has_the_outputs(model, library, tmp_path, monkeypatch):
    rows = 1 << 20
    shutil.copy(model, "model.onnx")
    inputs = {"x": np.ones((rows, 3), "f"), "shift": np.ones((rows, 2), "f")}
    write_tensors(Path("test_data_set_0"), "input", inputs)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    found = probe.measure_once("onnx2so", tmp_path, library, 1)
    assert found.peak_private_bytes >= inputs["shift"].nbytes
