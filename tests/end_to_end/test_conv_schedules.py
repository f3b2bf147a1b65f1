"""Convolutions of unusual shapes agree with onnxruntime, around the edges of their blocks."""

import numpy as np
import pytest

from tests.end_to_end.schedules import RANDOM, check, ints, model_of, normal


def images(channels, *sizes, batch=2):
    return [{"x": normal(batch, channels, *size)} for size in sizes]


@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((6, 3, 4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]"),
        ((6, 5, 6, 2), "strides = [3, 2], pads = [4, 0, 0, 1], output_padding = [2, 1]"),
        ((6, 16, 2, 2), 'strides = [2, 2], auto_pad = "SAME_UPPER"'),
        ((6, 9, 3, 8), "strides = [1, 4], pads = [0, 5, 2, 3]"),
    ],
)
@pytest.mark.parametrize("shape", ["h, w", "21, 34"])
def test_a_transposed_convolution_goes_by_phases(filters, attributes, shape):
    graph = f"g (float[b, 6, {shape}] x) => (y) {{ y = ConvTranspose<{attributes}>(x, f, bias) }}"
    model = model_of(graph, f=normal(*filters), bias=normal(filters[1]))
    sizes = [(21, 34), (3, 2), (5, 70)] if "h" in shape else [(21, 34)]
    check(model, "tile", *images(6, *sizes))


@pytest.mark.parametrize(("groups", "outputs"), [(32, 1), (32, 2), (2, 16), (8, 3)])
def test_a_grouped_transposed_convolution_goes_by_phases(groups, outputs):
    attributes = f"group = {groups}, strides = [2, 2], pads = [1, 0, 1, 2]"
    graph = f"g (float[b, 32, h, w] x) => (y) {{ y = ConvTranspose<{attributes}>(x, f) }}"
    check(model_of(graph, f=normal(32, outputs, 4, 4)), "tile", *images(32, (1, 2), (9, 21)))


@pytest.mark.parametrize("corner", [1, np.inf])
def test_a_dilated_filter_skips_taps_that_lie_in_the_padding(corner):
    graph = """g (float[b, 20, h, w] x) => (y) {
      y = Conv<dilations = [6, 5], pads = [6, 5, 6, 5]>(x, f) }"""
    filters = normal(40, 20, 3, 3)
    filters[3, 0, 0, 0] = corner
    check(model_of(graph, f=filters), "tile", *images(20, (1, 1), (4, 5), (15, 23)))


@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((70, 1, 10), "strides = [5]"),
        ((5, 2, 7), "pads = [3, 9], dilations = [2]"),
        ((16, 3, 1), "group = 1"),
    ],
)
def test_a_shallow_convolution_keeps_its_pixels_last(filters, attributes):
    model = model_of(
        f"""g (float[b, {filters[1]}, n] x) => (y) {{
          z = Conv<{attributes}>(x, f, bias)  y = Relu(z) }}""",
        f=normal(*filters),
        bias=normal(filters[0]),
    )
    feeds = images(filters[1], [10], [64], [331], [5003])
    assert not any("transposing" in k["plan"] for k in check(model, "packed in each run", *feeds))


@pytest.mark.parametrize(
    "node",
    [
        "Conv<group = 400, pads = [2, 2, 2, 2]>(x, f)",
        "Conv<group = 400, pads = [0, 4, 4, 1], strides = [1, 2]>(x, f)",
        "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        "AveragePool<kernel_shape = [3, 4], pads = [1, 2, 1, 1], strides = [2, 2]>(x)",
    ],
)
def test_windows_on_the_border_of_an_image_of_any_width(node):
    model = model_of(f"g (float[b, 400, h, w] x) => (y) {{ y = {node} }}", f=normal(400, 1, 5, 5))
    feeds = images(400, *((3, w) for w in (1, 2, 3, 5, 7, 8, 14, 19)))
    if node.startswith("Conv"):
        feeds[-1]["x"][0, :, 1, [0, -1]] = np.inf
    check(model, "taps unrolled", *feeds)


@pytest.mark.parametrize("columns", [17, 80, 112, 176, 368])
def test_tiles_may_overhang_the_last_panel(columns):
    model = model_of(
        "g (float[m, 40] x) => (y) { z = MatMul(x, w)  y = Add(z, bias) }",
        w=normal(40, columns),
        bias=normal(columns),
    )
    check(model, "tile", *({"x": normal(m, 40)} for m in (1, 6, 67)))


def test_a_video_whose_filters_have_one_frame_is_a_batch_of_images():
    graph = "g (float[b, 32, t, h, w] x) => (y) { y = Conv<pads = [0, 1, 1, 0, 1, 1]>(x, f) }"
    model = model_of(graph, f=normal(48, 32, 1, 3, 3))
    check(model, "Winograd", *images(32, (1, 5, 6), (3, 17, 20)))


@pytest.mark.parametrize(("groups", "each"), [(7, 8), (6, 24), (9, 4)])
def test_small_groups_of_integers_are_merged(groups, each):
    channels = groups * each
    model = model_of(
        f"""g (uint8[b, {channels}, h, w] x) => (y) {{
          y = ConvInteger<group = {groups}, pads = [1, 1, 1, 1]>(x, f, zero) }}""",
        f=RANDOM.integers(-60, 60, (channels, each, 3, 3), "i1"),
        zero=np.uint8(9),
    )
    feeds = [{"x": RANDOM.integers(0, 256, (2, channels, h, 7), "u1")} for h in (1, 6)]
    assert "conv" in [kernel["kind"] for kernel in check(model, "tile", *feeds)]


@pytest.mark.parametrize(
    ("joined", "copies"),
    [("a, b", 0), ("b, first, second", 0), ("a, a", 1), ("second, b", 0), ("b, x", 0)],
)
def test_the_parts_of_a_concat_are_computed_in_place(joined, copies):
    """The input has a copy anyway, which puts its channels last. The result has another."""
    channels = sum(16 if part in ("first", "second") else 32 for part in joined.split(", "))
    model = model_of(
        f"""g (float[n, 32, h, w] x) => (y) {{
          c = Conv<pads = [1, 1, 1, 1]>(x, f)  a = Relu(c)
          first, second = Split<axis = 1>(a, halves)
          d = Conv<pads = [1, 1, 1, 1]>(a, f)  b = Add(d, a)
          both = Concat<axis = 1>({joined})  y = Conv<pads = [1, 1, 1, 1]>(both, g) }}""",
        f=normal(32, 32, 3, 3) / 16,
        g=normal(32, channels, 3, 3),
        halves=ints(16, 16),
    )
    kernels = check(model, "tile", *images(32, (1, 1), (9, 14), (30, 33)))
    if "second, b" not in joined and "x" not in joined:
        assert sum(kernel["kind"] == "elementwise" for kernel in kernels) <= 2 + copies
