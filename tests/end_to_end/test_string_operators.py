"""Strings that are moved, compared, joined and cast, against onnxruntime."""

import itertools
import re

import numpy as np
import pytest
from onnx import helper

import onnx2so
from tests.end_to_end.support import oracle, parse_model

each_level = pytest.mark.parametrize("level", [0, 3])

WORDS = ["", "a", "ab", "b", "é", "naïve", "a long string of words", "a long string of wordz", "a"]


def strings(*texts):
    return np.array(texts, object)


def words(seed, *shape):
    return np.random.default_rng(seed).choice(strings(*WORDS), shape)


def model_of(inputs, nodes):
    """The outputs are the values whose names start with `y`."""
    model = parse_model(f"g ({inputs}) => () {{ {nodes} }}", opset=21)
    names = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return model


def compiled(model, level=3):
    return onnx2so.load(onnx2so.compile(model, "model.so", opt_level=level), threads=2)


def assert_same(found, wanted, name):
    if isinstance(wanted, list):
        for item, wanted_item in zip(found, wanted, strict=True):
            assert_same(item, wanted_item, name)
    else:
        np.testing.assert_array_equal(found, wanted, err_msg=name, strict=True)


def check(model, level, *feeds):
    library, reference = compiled(model, level), oracle(model.SerializeToString())
    for feed in feeds:
        results = zip(library.run(None, feed), reference.run(None, feed), strict=True)
        for output, (found, wanted) in zip(model.graph.output, results, strict=True):
            assert_same(found, wanted, output.name)


@each_level
def test_movement(level):
    model = model_of(
        "string[n, 3] a, string[n, 3] b, bool[n] keep",
        """
        row = Constant<value = string[1, 3] {"x", "", "yz"}>()
        pair = Constant<value_strings = ["off", "on"]>()
        word = Constant<value_string = "ab">()
        zero = Constant<value_ints = [0]>()
        one = Constant<value_ints = [1]>()
        two = Constant<value_ints = [2]>()
        ones = Constant<value_ints = [1, 2]>()
        picks = Constant<value = int64[1, 3] {0, -1, 0}>()
        y_row = Identity(row)
        y_joined = Concat<axis = 0>(a, row, b, a)
        y_turned = Transpose(y_joined)
        y_flat = Flatten<axis = 0>(b)
        y_first, y_rest = Split<axis = 1>(a, ones)
        y_squeezed = Squeeze(y_first, one)
        y_sliced = Slice(y_joined, one, two, one)
        y_gathered = Gather<axis = 1>(b, picks)
        y_elements = GatherElements(y_joined, picks)
        y_scattered = ScatterElements(y_joined, picks, row)
        y_tiled = Tile(b, ones)
        y_shape = Shape(a)
        y_size = Size(y_joined)
        y_expanded = Expand(word, y_shape)
        y_same = Equal(a, b)
        y_is_word = Equal(a, word)
        y_chosen = Where(y_same, row, b)
        other = Where(y_is_word, b, row)
        y_mixed = Concat<axis = 1>(y_chosen, other, a)
        y_kept = Compress<axis = 0>(a, keep)
        y_hot = OneHot(picks, two, pair)
        y_distinct, y_firsts, y_groups, y_counts = Unique(y_joined)
        y_rows = Unique<axis = 0, sorted = 0>(y_joined)
        y_glued = StringConcat(y_chosen, row)
        y_twice = StringConcat(y_first, a)
        """,
    )
    feeds = [{"a": words(0, n, 3), "b": words(1, n, 3), "keep": np.arange(n) != 1} for n in [7, 0]]
    blank = np.full((2, 3), "", object)
    check(model, level, *feeds, {"a": blank, "b": blank, "keep": np.ones(2, bool)})


def test_padding_is_the_empty_string():
    """onnxruntime has no Pad for strings."""
    model = model_of(
        "string[n] a",
        """
        pads = Constant<value_ints = [1, 2]>()
        word = Constant<value_string = "pad">()
        y = Pad(a, pads)
        y_worded = Pad(a, pads, word)
        """,
    )
    plain, worded = compiled(model).run(None, {"a": strings("x")})
    assert (plain.tolist(), worded.tolist()) == (["", "x", "", ""], ["pad", "x", "pad", "pad"])


@each_level
def test_branches_and_loops(level):
    model = model_of(
        "string[n] a, string[n] b, bool c, int64 trips",
        """
        y_if = If(c) <
          then_branch = t () => (string[?] r) { r = Concat<axis = 0>(a, b) },
          else_branch = e () => (string[?] r) { r = Constant<value_strings = ["none"]>() }>
        y_a, y_b, y_rows, y_numbers = Loop(trips, "", a, b) <
          body = l (int64 i, bool go, string[n] p, string[n] q)
              => (bool again, string[n] p2, string[n] q2, string[n] row, int64 number) {
            again = Identity(go)
            number = Identity(i)
            p2 = Where(c, q, p)
            q2 = Where(c, p, q)
            digits = Cast<to = 8>(i)
            row = StringConcat(p, digits)
          }>
        """,
    )
    pair = {"a": words(0, 4), "b": words(1, 4)}
    feeds = [pair | {"c": np.array(c), "trips": np.array(n)} for c, n in [(True, 71), (False, 2)]]
    check(model, level, *feeds)


@each_level
def test_a_scan_accumulates_text(level):
    """In a Scan, onnxruntime's StringConcat adds to what its output held before."""
    model = model_of(
        "string[n] a",
        """
        start = Constant<value_string = ">">()
        y_total, y_totals = Scan(start, a) <num_scan_inputs = 1, scan_input_directions = [1],
          body = s (string total, string item) => (string next, string shown) {
            next = StringConcat(total, item)
            shown = Identity(next)
          }>
        """,
    )
    library = compiled(model, level)
    for a in [WORDS, []]:
        total, totals = library.run(None, {"a": a})
        expected = list(itertools.accumulate(reversed(a), initial=">"))
        assert (total.item(), totals.tolist()) == (expected[-1], expected[1:])


@each_level
def test_an_iteration_copies_only_its_own_strings(level):
    """The input's pool is held once, by the context. Joining it would take as much again."""
    model = model_of(
        "string[n] a",
        """
        y_chosen, y_yielded = Scan(a) <num_scan_inputs = 1,
          body = s (string item) => (string chosen, string yielded) {
            word = Constant<value_string = "ab">()
            other = Constant<value_string = "?">()
            same = Equal(item, word)
            chosen = Where(same, item, other)
            yielded = If(same) <
              then_branch = t () => (string r) { r = Identity(item) },
              else_branch = e () => (string r) { r = Identity(other) }>
          }>
        """,
    )
    library = compiled(model, level)
    for found in library.run(None, {"a": ["ab", "x" * 1000] * 1000}):
        assert found.tolist() == ["ab", "?"] * 1000
    assert library.peak_bytes < 1.9e6


@each_level
def test_equal_sees_every_byte_and_no_other(level):
    """Strings are compared a word at a time, but not at the end of their pool."""
    library = compiled(model_of("string[n, 1] a, string[m] b", "y = Equal(a, b)"), level)
    texts = ["x" * k + end + "x" * rest for k in range(18) for end in "y\0" for rest in [0, 8]]
    for a, b in [(texts, texts), (texts[::-1], texts[:9]), (["x"], ["", "x"])]:
        (same,) = library.run(None, {"a": strings(*a)[:, None], "b": b})
        assert same.tolist() == [[left == right for right in b] for left in a]


def test_an_unrolled_loop_does_not_double_its_pools():
    model = model_of(
        "string[n] a, string[n] b, bool c",
        """
        trips = Constant<value_int = 41>()
        y_a, y_b, y_rows = Loop(trips, "", a, b) <
          body = l (int64 i, bool go, string[n] p, string[n] q)
              => (bool again, string[n] p2, string[n] q2, string[n] row) {
            again = Identity(go)
            p2 = Where(c, q, p)
            q2 = Where(c, p, q)
            row = Identity(p)
          }>
        """,
    )
    check(model, 1, {"a": words(0, 4), "b": words(1, 4), "c": np.array(True)})


@each_level
def test_sequences_and_optionals(level):
    model = model_of(
        "string[n] a, string[m] b, bool c, int64 trips",
        """
        none = SequenceEmpty<dtype = 8>()
        grown = Loop(trips, "", none) <
          body = l (int64 i, bool go, seq(string) s) => (bool again, seq(string) s2) {
            again = Identity(go)
            digits = Cast<to = 8>(i)
            item = StringConcat(a, digits)
            s2 = SequenceInsert(s, item)
          }>
        zero = Constant<value_int = 0>()
        longer = SequenceInsert(grown, b, zero)
        y_length = SequenceLength(longer)
        y_joined = ConcatFromSequence<axis = 0>(longer)
        pair = SequenceConstruct(a, b)
        shorter = SequenceErase(pair, zero)
        y_left = SequenceAt(shorter, zero)
        parts = SplitToSequence(a)
        mapped = SequenceMap(parts, b) <
          body = m (string[1] item, string[m] all) => (string[m] out) {
            out = StringConcat(item, all)
          }>
        y_mapped = ConcatFromSequence<axis = 0, new_axis = 1>(mapped)
        maybe = If(c) <
          then_branch = t () => (optional(string[?]) r) { r = Optional(b) },
          else_branch = e () => (optional(string[?]) r) { r = Optional<type = string[?]>() }>
        y_has = OptionalHasElement(maybe)
        y_held = If(y_has) <
          then_branch = t () => (string[?] r) { r = OptionalGetElement(maybe) },
          else_branch = e () => (string[?] r) { r = Identity(a) }>
        """,
    )
    pair = {"a": words(0, 4), "b": words(1, 3)}
    feeds = [pair | {"c": np.array(c), "trips": np.array(n)} for c, n in [(True, 12), (False, 0)]]
    check(model, level, *feeds)


def any_bits(dtype, count):
    return np.frombuffer(np.random.default_rng(0).bytes(count * np.dtype(dtype).itemsize), dtype)


@each_level
def test_numbers_as_text(level):
    types = {"double": "f8", "float": "f4", "float16": "f2", "int64": "i8", "uint64": "u8"}
    types |= {"int8": "i1", "bool": "?"}
    model = model_of(
        ", ".join(f"{name}[n_{name}] x_{name}" for name in types),
        "".join(f"y_{name} = Cast<to = 8>(x_{name})\n" for name in types)
        + "y_like = CastLike(x_float16, y_bool)",
    )
    ties = [12345678.5, 12345677.5, 99999999.5, 123456785, 0.5**12, 9.9999999995e-5, 1e-4, 1e8]
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 0.1, 100, 5e-324, 1.7976931348623157e308, *ties]
    feed = {f"x_{name}": any_bits(dtype, 3000) for name, dtype in types.items()}
    feed["x_double"] = np.r_[feed["x_double"], edges, 10.0 ** np.arange(-307, 309)]
    feed["x_int64"] = np.r_[feed["x_int64"], 0, -1, 2**32, -(2**63), 2**63 - 1]
    feed["x_bool"] = np.array([True, False])
    check(model, level, feed)


@each_level
def test_text_as_numbers(level):
    model = model_of(
        "string[n] reals, string[m] integers",
        "".join(f"y_real{to} = Cast<to = {to}>(reals)\n" for to in [1, 10, 11])
        + "".join(f"y_integer{to} = Cast<to = {to}>(integers)\n" for to in [3, 7, 9, 13]),
    )
    doubles = [x for x in any_bits("f8", 2000).tolist() if abs(x) > 1e-307]
    halfway = "9007199254740993." + "0" * 800
    reals = [" \t1", "+.5", "5.", "1.5x", "1e", "1e+", "-0", "0x", "0X.8P1", "0x1.00000000000008p0"]
    reals += ["INF", "-Infinity", "nan(1)", "0e99999999999999999999", "1,5", "1.2.3", "1e40"]
    reals += [halfway, halfway + "1", "0." + "0" * 500 + "1e501", "1.7976931348623157e308"]
    reals += [text for x in doubles for text in (repr(x), x.hex(), f"{x:.30e}", f"{x:.3g}")]
    integers = ["0", " +7 ", "-1", "256", "1.9", "0x10", "007", str(-(2**63)), str(2**63 - 1)]
    check(model, level, {"reals": strings(*reals), "integers": strings(*integers)})


def test_text_that_is_no_number_fails_the_run():
    library = compiled(model_of("string a, string b", "y = Cast<to = 1>(a) y2 = Cast<to = 7>(b)"))
    bad = [(a, "1") for a in ["", ".", "- 1", "true", "1e400", "1e-400"]]
    for a, b in bad + [("1", b) for b in ["", ".5", "inf", str(2**63), str(2**64 + 5)]]:
        with pytest.raises(onnx2so.RunError, match="cast to a number holds none, or one that is"):
            library.run(None, {"a": np.array(a, object), "b": np.array(b, object)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(a, a)", "the input 'A' cannot be of type string"),
        ("y = Equal(a, i)", "is of type i64, but an earlier input makes that string"),
        ("y = NonZero(a)", "cannot be applied to strings"),
        ('y = ScatterElements<reduction = "max">(a, i, a)', "'max' cannot be applied to strings"),
        ("s = SequenceConstruct(a) y = SequenceInsert(s, i)", "both strings and numbers"),
        ('y = Constant<value = string[2] {"a"}>()', "holds 1 strings where its shape needs 2"),
    ],
)
def test_errors(nodes, message):
    with pytest.raises(onnx2so.CompileError, match=re.escape(message)):
        onnx2so.import_model(model_of("string[2] a, int64[2] i", nodes))


def test_a_pattern_knows_the_letters_and_scripts_that_onnxruntime_knows():
    # Letters of Unicode 1, 15.0, 15.1 and 16, and two of Kawi, which came with 15.0.
    feed = {"x": np.array([*"a\U00031350\U0002ebf0\U000105c0\U00011f04\U00011f50"], object)}
    for name in ["L", "Han", "Kawi", "Nd"]:
        body = rf'y = RegexFullMatch<pattern = "\\p{{{name}}}">(x)'
        model = parse_model(f"g (string[n] x) => (bool[n] y) {{ {body} }}", 20)
        (wanted,) = oracle(model.SerializeToString()).run(None, feed)
        (found,) = onnx2so.load(onnx2so.compile(model, f"{name}.so", cpu="native")).run(None, feed)
        assert wanted.any()
        assert found.tolist() == wanted.tolist()
