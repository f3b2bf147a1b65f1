"""A model whose outputs are not what it declares compiles, with a note."""

import warnings

import pytest

import onnx2so
from tests.end_to_end.support import cli, parse_model, write_model


def graph_of(declared):
    return f"g (float[n, 4] x) => ({declared} y) {{ y = Concat<axis = 1>(x, x) }}"


@pytest.mark.parametrize(
    ("declared", "words"),
    [("int64[n, 8]", "i64[n, 8]"), ("float[n, 4]", "f32[n, 4]"), ("float[n]", "f32[n]")],
)
def test_the_note_names_both_types(tmp_path, declared, words):
    done = cli(write_model(tmp_path / "model.onnx", graph_of(declared)))
    assert f"the output 'y' is declared as {words}, but is f32[n, 8]" in done.stderr
    with pytest.warns(onnx2so.CompileWarning, match="is declared as"):
        onnx2so.import_model(parse_model(graph_of(declared)))


@pytest.mark.parametrize("declared", ["float[n, 8]", "float[1, width]", "float[?, ?]", "float[]"])
def test_a_declaration_that_can_be_true_has_no_note(declared):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        onnx2so.import_model(parse_model(graph_of(declared)))
    assert notes == []
