"""`onnx2so verify` fails wrong libraries, passes right ones, and can ask onnxruntime."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from models.data_sets import write_tensors
from tests.end_to_end.support import EXPORTS, cli, oracle, parse_model, report, write_model

AGAINST = "--against=onnxruntime"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def save(file, graph, weights):
    model = parse_model(graph)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    onnx.save(model, file)


def tell_apart(graph, weights, *words, **wrong):
    """The model's own library passes and one with the `wrong` weights fails. Gives both reports."""
    save("model.onnx", graph, weights)
    save("wrong.onnx", graph, weights | wrong)
    cli("wrong.onnx", "-O1")
    good = report("verify", "model.onnx", *words)
    bad = report("verify", "model.onnx", "wrong.so", *words, status=1)
    assert "differs" in verdicts(bad).values()
    return good, bad


def verdicts(found):
    return {output["name"]: output["verdict"] for output in found["checks"][0]["outputs"]}


def store(feed):
    """Writes a data set beside model.onnx, with onnxruntime's outputs."""
    session = oracle("model.onnx")
    names = [output.name for output in session.get_outputs()]
    write_tensors(Path("test_data_set_0"), "input", feed)
    outputs = dict(zip(names, session.run(None, feed), strict=True))
    write_tensors(Path("test_data_set_0"), "output", outputs)


@pytest.mark.parametrize("masked", [1, 15])
def test_a_mask_excuses_nothing_in_its_row(masked):
    graph = "g (float[1, 64] x) => (y) { s = MatMul(x, w)  y = Add(s, bias) }"
    weights = {"w": normal(64, 16), "bias": np.float32(np.arange(16) < masked) * -1e9}
    tell_apart(graph, weights, w=weights["w"] * 1.001)


def test_box_coordinates_do_not_excuse_a_score():
    graph = """g (float[1, 32] x) => (y) <float side = {640}> {
      b = MatMul(x, boxes)  unit = Sigmoid(b)  pixels = Mul(unit, side)
      s = MatMul(x, scores)  p = Sigmoid(s)  score = Mul(p, gain)
      y = Concat<axis = 1>(pixels, score) }"""
    weights = {"boxes": normal(32, 4), "scores": normal(32, 1), "gain": np.float32([1])}
    tell_apart(graph, weights, gain=np.float32([1.001]))


def test_an_output_is_not_excused_for_being_small():
    graph = "g (float[2, 8] x) => (y) { y = MatMul(x, w) }"
    tell_apart(graph, {"w": normal(8, 4) * 1e-8}, w=normal(8, 4) * 1.01e-8)


def test_a_saturated_sigmoid_passes_although_onnxruntime_approximates_it():
    graph = """g (float[n] x) => (y) <float far = {-12}> {
      a = Tanh(x)  b = Add(a, far)  y = Sigmoid(b) }"""
    (check,) = report("verify", write_model("model.onnx", graph), AGAINST)["checks"]
    assert check["outputs"][0]["error_in_norm"] > 3e-4


BRANCHES = """g (float[4, 32] x) => (%s) <float step = {0.02}, int8 zero = {0}> {
  q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
  rough = MatMul(d, v)  exact = MatMul(x, w)  both = Concat<axis = 1>(rough, exact) }"""


@pytest.mark.parametrize(
    ("outputs", "changed"), [("rough, exact", "w"), ("both", "w"), ("both", "v")]
)
def test_quantisation_widens_only_what_it_explains(outputs, changed):
    weights = {"v": normal(32, 8), "w": normal(32, 8, seed=1)}
    save("model.onnx", BRANCHES % outputs, weights)
    store({"x": normal(4, 32, seed=2)})
    _, bad = tell_apart(BRANCHES % outputs, weights, **{changed: weights[changed] * 1.01})
    for output in bad["checks"][0]["outputs"]:
        assert not (output["name"] == "exact" and output["quantised_tolerance"])


def test_a_deep_quantised_network_passes_although_roundings_flip():
    layer = """q{0} = QuantizeLinear(h{0}, step, zero)  d{0} = DequantizeLinear(q{0}, step, zero)
      m{0} = MatMul(d{0}, w{0})  h{1} = Tanh(m{0})"""
    layers = " ".join(layer.format(k, k + 1) for k in range(6))
    graph = (
        f"g (float[64, 256] h0) => (h6) <float step = {{0.008}}, int8 zero = {{0}}> {{{layers}}}"
    )
    weights = {f"w{k}": normal(256, 256, seed=k) / 12 for k in range(6)}
    # The reference's inputs differ enough to flip some roundings in the first layer.
    save("model.onnx", graph, weights)
    x = normal(64, 256) / 3
    store({"h0": x * 1.0001})
    write_tensors(Path("test_data_set_0"), "input", {"h0": x})
    good, _ = tell_apart(graph, weights, w5=weights["w5"] * 1.05)
    assert good["checks"][0]["quantised_tolerance"]


def test_float16_passes_against_an_engine_that_rounds_after_each_node():
    graph = "g (float16[8, 64] x) => (y) { a = MatMul(x, v)  b = Tanh(a)  y = MatMul(b, w) }"
    weights = {"v": np.float16(normal(64, 64) / 8), "w": np.float16(normal(64, 64, seed=1))}
    x = np.float16(normal(8, 64, seed=2))
    write_tensors(Path("data"), "input", {"x": x})
    write_tensors(Path("data"), "output", {"y": np.tanh(x @ weights["v"]) @ weights["w"]})
    tell_apart(graph, weights, "--data=data", w=weights["w"] * np.float16(1.01))


@pytest.mark.parametrize("zeroed", [np.arange(100) != 1, np.arange(100) == 37])
@pytest.mark.parametrize(
    "lookup",
    [
        "y = Gather(table, ids)",
        "wide = Cast<to = 7>(ids)  shifted = Add(wide, one)  y = Gather(table, shifted)",
        "hot = OneHot(ids, rows, ends)  y = MatMul(hot, table)",
    ],
)
def test_indices_cross_their_table(lookup, zeroed):
    graph = f"""g (int32[n] ids) => (y) <int64 one = {{1}}, int64 rows = {{100}},
      float[2] ends = {{0, 1}}> {{ {lookup} }}"""
    table = normal(100, 4)
    tell_apart(graph, {"table": table}, table=table * ~zeroed[:, None])


@pytest.mark.parametrize(
    ("element", "use"),
    [
        ("int64", "m = Cast<to = 1>(keep)  off = Sub(one, m)  b = Mul(off, fill)  y = Add(x, b)"),
        ("bool", "y = Where(keep, x, fill)"),
    ],
)
def test_masks_have_both_values(element, use):
    graph = f"g (float[n] x, {element}[n] keep) => (y) <float one = {{1}}> {{ {use} }}"
    tell_apart(graph, {"fill": np.float32([-100])}, fill=np.float32([-10]))


def test_both_branches_are_taken():
    graph = """g (float[2] x, bool flag) => (y) { y = If(flag) <
      then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Mul(x, w) }> }"""
    tell_apart(graph, {"w": normal(2)}, w=normal(2, seed=1))


@pytest.mark.parametrize("function", ["Log", "Acosh"])
def test_inputs_are_found_that_give_finite_outputs(function):
    graph = f"""g (float[1, 64] x) => (y) {{
      a = {function}(x)  b = MatMul(a, w)  y = Concat<axis = 1>(x, b) }}"""
    tell_apart(graph, {"w": normal(64, 4)}, w=normal(64, 4, seed=1))


@pytest.mark.parametrize(
    ("nodes", "verdict"),
    [
        ("a = Sin(x)  b = Sub(a, two)  y = Sqrt(b)", "nothing_finite"),
        ("a = Sin(x)  b = Greater(a, two)  y = Compress(x, b)", "empty"),
    ],
)
def test_nothing_to_compare_is_no_pass(nodes, verdict):
    graph = f"g (float[n] x) => (fine, y) <float two = {{2}}> {{ fine = Neg(x)  {nodes} }}"
    found = report("verify", write_model("model.onnx", graph), status=1)
    assert verdicts(found) == {"fine": "agrees", "y": verdict}
    assert [output["passed"] for output in found["checks"][0]["outputs"]] == [True, False]


def test_stored_outputs_that_are_all_nan_are_no_pass():
    write_model("model.onnx", "g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    store({"x": np.float32([-1, -2])})
    assert "nothing finite" in cli("verify", "model.onnx", status=1).stdout


def test_an_image_has_as_many_patches_as_there_are_positions():
    graph = """g (float[1, c, h, w] image) => (y) <int64[3] flat = {1, 4, -1}> {
      padded = Pad(image, pads)  p = Conv<strides = [16, 16]>(padded, filters)
      patches = Reshape(p, flat)  tokens = Concat<axis = 2>(first, patches)
      y = Add(tokens, positions) }"""
    weights = {
        "pads": np.zeros(8, "q"),
        "filters": normal(4, 3, 16, 16),
        "first": normal(1, 4, 1),
        "positions": normal(1, 4, 1 + 3 * 3),
    }
    good, _ = tell_apart(graph, weights, filters=weights["filters"] * 1.01)
    assert good["checks"][0]["outputs"][0]["shape"] == [1, 4, 10]


def test_a_signal_is_longer_than_its_filters():
    graph = """g (float[1, 1, samples] x) => (y) {
      a = Conv<strides = [5]>(x, v)  y = Conv<strides = [4]>(a, w) }"""
    weights = {"v": normal(2, 1, 10), "w": normal(2, 2, 80)}
    tell_apart(graph, weights, v=weights["v"] * 1.01)


def test_dimensions_are_not_all_equal():
    graph = "g (float[m, n] x) => (y) { s = Shape(x)  d = Gather(s, which)  y = Cast<to = 1>(d) }"
    tell_apart(graph, {"which": np.int64([0])}, which=np.int64([1]))


@pytest.mark.parametrize(("terms", "status"), [(16, 1), (1_000_000, 0)])
def test_only_a_long_sum_may_be_as_far_off_as_its_order_explains(terms, status):
    write_model("model.onnx", "g (float[n] x) => (y) { y = ReduceMean(x) }")
    x = normal(terms) + 50
    write_tensors(Path(), "input", {"x": x})
    write_tensors(Path(), "output", {"y": np.float32([x.mean(dtype="d") * (1 + 6e-5)])})
    cli("verify", "model.onnx", "--data=.", status=status)


def test_resize_passes_although_onnxruntime_rounds_its_coordinates():
    graph = """g (float[1, 1, 4, 900] x) => (y) <int64[4] sizes = {1, 1, 5, 377}> {
      r = Resize<mode = "linear">(x, "", "", sizes)  y = Mul(r, w) }"""
    good, _ = tell_apart(graph, {"w": np.float32([3])}, AGAINST, w=np.float32([3.03]))
    assert good["checks"][0]["outputs"][0]["error_in_norm"] > 1e-5


def test_size_leaves_the_library_open(model, library):
    (check,) = report("verify", model, library, "--size=batch=5")["checks"]
    assert check["outputs"][0]["shape"] == [5, 2]
    assert "no input has" in cli("verify", model, library, "--size=n=5", status=1).stderr


def test_the_options_of_the_library_need_no_repeating(model):
    cli(model, "--dim=batch=5..6", "--outputs=product")
    (check,) = report("verify", model, "affine.so")["checks"]
    assert [(out["name"], out["shape"]) for out in check["outputs"]] == [("product", [5, 2])]


def test_it_says_when_the_library_is_of_another_file(model, library):
    assert report("verify", model, library)["compiled_from_model"] is True
    copy = onnx.load(model)
    copy.doc_string = "saved again"
    onnx.save(copy, "copy.onnx")
    assert report("verify", "copy.onnx", library)["compiled_from_model"] is False
    assert "not compiled from this model" in cli("verify", "copy.onnx", library).stdout


@pytest.mark.parametrize(("noise", "advice"), [(3e-4, "error is small"), (0.3, "error is large")])
def test_the_figures_tell_a_near_miss_from_a_wrong_answer(noise, advice):
    write_model("model.onnx", "g (float[50, 20] x) => (y) { y = Neg(x) }")
    x = normal(50, 20)
    y = -x + noise * normal(50, 20, seed=1)
    write_tensors(Path(), "input", {"x": x})
    write_tensors(Path(), "output", {"y": y})
    (check,) = report("verify", "model.onnx", "--data=.", status=1)["checks"]
    assert advice in check["note"]
    a, b = np.float64(-x), np.float64(y)
    best = [np.argsort(-side)[:, :5] for side in (a, b)]
    expected = {
        "largest_error": np.abs(a - b).max(),
        "error_in_norm": np.linalg.norm(a - b) / np.linalg.norm(b),
        "cosine": np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b),
        "top_1": np.mean(best[0][:, 0] == best[1][:, 0]),
        "top_5": np.mean([np.isin(p, q) for p, q in zip(*best, strict=True)]),
    }
    assert {key: check["outputs"][0][key] for key in expected} == pytest.approx(expected, rel=1e-9)


def test_onnxruntime_takes_the_place_of_stored_outputs(model, library, feed, answer):
    write_tensors(Path(), "input", feed)
    write_tensors(Path(), "output", {"y": -answer, "negated": answer})
    (check,) = report("verify", model, library, "--data=.", AGAINST)["checks"]
    assert check["reference"] == "onnxruntime"


def test_onnxruntime_follows_a_cache_and_the_last_position():
    words = ["--state=auto", "--last-position=logits", "-O1", AGAINST]
    checks = report("verify", EXPORTS / "llama/model.onnx", *words)["checks"]
    assert [check["outputs"][0]["verdict"] for check in checks] == ["agrees", "agrees"]


def test_onnxruntime_takes_sequences_and_bound_inputs():
    graph = """g (seq(float[n]) xs, float[2] last) => (seq(float[n]) ys) {
      ys = SequenceInsert(xs, last) }"""
    found = report("verify", write_model("model.onnx", graph), "--bind=last=4,5", AGAINST)
    assert found["checks"][0]["outputs"][0]["items"] == [[3], [3], [3], [2]]


def test_random_numbers_agree_with_the_interpreter_but_not_with_onnxruntime():
    write_model("model.onnx", "g (float[n] x) => (y) { r = RandomNormalLike(x)  y = Add(x, r) }")
    cli("model.onnx")
    cli("verify", "model.onnx", "model.so")
    assert "random numbers" in cli("verify", "model.onnx", "model.so", AGAINST, status=1).stdout


def test_onnxruntime_is_needed_only_when_asked_for(model, library):
    without = os.environ | {"ONNX2SO_ONNXRUNTIME": "absent.so"}
    cli("verify", model, library, env=without)
    assert (
        "ONNX2SO_ONNXRUNTIME"
        in cli("verify", model, library, AGAINST, env=without, status=1).stderr
    )
