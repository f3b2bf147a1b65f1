"""The tools behind ./dev bench. Nothing here judges a time."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from models.bench import chart, probe
from models.bench.zoo import check_outputs
from models.data_sets import write_tensors
from tests.end_to_end.support import ROOT, cli, parse_model

PAGE = """
| Model | onnx2so | Speed-up |
|---|--:|--:|
| a<b | 1 / 2 | 1.50x / 3.00x |

| Model | Speed-up without |
|---|--:|
| other | 9x / 9x |
"""


def test_the_chart_has_a_bar_for_each_speed_up_of_the_page():
    assert chart.read_speed_ups(PAGE) == {"a<b": [1.5, 3]}
    svg = ElementTree.fromstring(chart.draw(chart.read_speed_ups(PAGE), [1, 2]))
    *_, one, two = svg.iterfind("{*}rect")
    assert int(two.get("width")) == 2 * int(one.get("width"))
    assert "a<b" in svg.itertext()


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
