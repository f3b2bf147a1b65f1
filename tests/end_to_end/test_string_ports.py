"""Strings and maps as inputs and outputs: in Python, in C and on the command line."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx2so
import onnx2so.backend
from models.data_sets import read_tensors, write_tensors
from tests.end_to_end.support import cli, oracle, report
from tests.end_to_end.test_c_api import COUNTING_ALLOCATOR, build_and_run
from tests.manual.examples import listings

pytestmark = pytest.mark.filterwarnings("ignore:.*ZipMap")

HEADER = '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]>'
ECHO = """echo (string[n, 2] s, float[n] x) => (string[n, 2] t, float[n] y, string[m, 2] kept) {
  t = Identity(s)  y = Neg(x)  keeps = Less(y, x)  kept = Compress<axis = 0>(s, keeps) }"""
LISTS = """g (seq(string[k]) xs, optional(string[2]) o, string z)
    => (seq(string[k]) ys, optional(string[2]) p, string w) {
  ys = Identity(xs)  p = Identity(o)  w = Identity(z) }"""
# The classes are not in the order in which onnxruntime's maps keep them.
MAPS = """g (map(string, float) m, map(int64, float) k)
    => (seq(map(string, float)) named, seq(map(int64, float)) numbered) {
  a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a", "c"]>(m)
  b = ai.onnx.ml.DictVectorizer<int64_vocabulary = [70, -5]>(k)
  named = ai.onnx.ml.ZipMap<classlabels_strings = ["z", "é", "x"]>(a)
  numbered = ai.onnx.ml.ZipMap<classlabels_int64s = [9, 1]>(b) }"""
WORDS = np.array([["cat", ""], ["né\0e", "日本"], ["a\tb", "x" * 300]], object)
X = np.float32([1, -1, 2])


def save(path, graph):
    onnx.save(onnx.parser.parse_model(HEADER + graph), path)
    return Path(path)


def compiled(factory, name, graph):
    model = save(factory.mktemp(name) / f"{name}.onnx", graph)
    cli(model, "-o", model.with_suffix(".so"))
    return model.with_suffix(".so")


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    return compiled(tmp_path_factory, "echo", ECHO)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return compiled(tmp_path_factory, "maps", MAPS)


def described(ports):
    return [(port.name, port.type) for port in ports]


def test_python_takes_and_gives_what_onnxruntime_does(echo):
    session, reference = onnx2so.load(echo), oracle(echo.with_suffix(".onnx"))
    assert described(session.get_inputs()) == described(reference.get_inputs())
    assert described(session.get_outputs()) == described(reference.get_outputs())
    assert session.get_inputs()[0].shape == ["n", 2]
    for s in [
        WORDS,
        WORDS[::-1, ::-1],
        np.array([["a", "é"]] * 3),
        np.array([[b"a", b"bc"]] * 3, "S3"),  # onnxruntime reads on until it finds a NUL.
        [["a", None], [np.nan, 7]],
        np.array([[None, np.nan], [1, np.str_("a")], ["", ""]], object),
        np.full((3, 2), "", object),
        np.empty((0, 2), object),
    ]:
        feed = {"s": s, "x": X[: len(s)]}
        for found, expected in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_array_equal(found, expected, strict=True)


def test_python_takes_lists_and_any_bytes(echo):
    session = onnx2so.load(echo)
    for s in [WORDS.tolist(), WORDS.astype(np.dtypes.StringDType()), WORDS.astype(">U300")]:
        assert_array_equal(session.run(["t"], {"s": s, "x": X})[0], WORDS, strict=True)
    (t,) = session.run(["t"], {"s": [[b"\xff\0", "é".encode()]], "x": [1]})
    assert t.tolist() == [["\udcff\0", "é"]]
    assert_array_equal(session.run(["t"], {"s": t, "x": [1]})[0], t)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"s": np.ones((3, 2))}, "input 's' must be strings, but is float64"),
        ({"s": [["a", "b"], ["c"]]}, "input 's' is no array of strings: its lists differ"),
        ({"s": ["a", "b"]}, "input 's' must have rank 2"),
        ({"s": [["a"]]}, "input 's' must have size 2 on axis 1"),
        ({"s": [["a", "\ud800"]]}, "input 's' has a string that UTF-8 cannot encode"),
        ({"x": np.array(["a"] * 3, object)}, "input 'x' must be float32"),
    ],
)
def test_python_names_a_wrong_input(echo, feed, message):
    with pytest.raises(onnx2so.RunError, match=message):
        onnx2so.load(echo).run(None, {"s": WORDS, "x": X} | feed)


def test_sequences_optionals_and_scalars():
    cli(save("lists.onnx", LISTS))
    session = onnx2so.load("lists.so")
    ys, p, w = session.run(None, {"xs": [WORDS[1], [], ["z"]], "o": WORDS[0], "z": "one"})
    assert [y.tolist() for y in ys] == [WORDS[1].tolist(), [], ["z"]]
    assert (p.tolist(), w.tolist()) == (["cat", ""], "one")
    assert session.run(["ys", "p"], {"xs": [], "z": ""}) == [[], None]
    for runner in ["lists.so", "lists.onnx"]:
        cli("run", runner, "-i", 'xs=[["a", "b"], []]', "-i", 'z="c"', "-o", "out")
        printed = cli("run", runner, "-i", "xs=out/output_0.pb", "-i", "z=out/output_2.npy").stdout
        assert " ".join(printed.split()) == (
            'ys sequence of 2 ys[0] string[2] "a" "b" ys[1] string[0] p none w string[] "c"'
        )
    cli("verify", "lists.onnx", "lists.so")


def test_c(echo):
    program = r"""
    #include <string.h>
    #include "FOLDER/echo.h"

    int main(void) {
      onnx2so_options options = {.struct_size = sizeof options, .threads = 1};
      onnx2so_string s[4] = {{"cats", 3}, {NULL, 0}, {"a\0b", 3}, {"\xff", 1}}, t[4];
      const onnx2so_string* kept;
      const onnx2so_api* api = echo_entry();
      float x[2] = {-1, 1}, y[2];
      int64_t shape[2] = {2, 2}, kept_shape[2];
      onnx2so_tensor in[2] = {
          {.struct_size = sizeof *in, .type = ONNX2SO_STRING, .rank = 2, .shape = shape},
          {sizeof *in, .type = ONNX2SO_FLOAT32, .rank = 1, .shape = shape, .data = x, .bytes = 8}};
      onnx2so_tensor out[3] = {
          {.struct_size = sizeof *out}, {.struct_size = sizeof *out}, {.struct_size = sizeof *out}};
      char unaligned[1 + sizeof t];
      onnx2so_context* context;
      int before, limit;
      options.allocate = allocate, options.release = release;

      for (limit = 1;; ++limit) { /* Each allocation fails once. */
        onnx2so_status status;
        allocations = 0, failing = limit;
        if (echo_create(&options, &context, NULL)) continue;
        status = echo_run(context, 2, s, x, t, y, &kept, kept_shape);
        if (status == ONNX2SO_OK) break;
        if (status != ONNX2SO_ERROR_RESOURCE) return 2;
        echo_destroy(context);
      }
      failing = 0, before = allocations;
      /* The strings of an output, as the next input. */
      memcpy(s, t, sizeof s);
      if (echo_run(context, 2, s, x, t, y, &kept, kept_shape)) return 3;
      printf("%s|%s|%d %d|%d\n", t[0].data, t[1].data, (int)kept_shape[0],
             memcmp(kept[0].data, "a\0b", 4), allocations - before);

      if (api->prepare(context, in, 2, out, 3, NULL)) return 4;
      printf("%d %d %d|%d %d\n", out[0].type, (int)(out[0].bytes / sizeof *t), out[0].memory,
             (int)out[2].shape[0], out[2].memory);
      if (api->run(context, in, 2, out, 3)) puts(echo_error(context));
      in[0].data = s, in[0].bytes = sizeof s, out[1].data = y;
      out[0].data = unaligned + 1, out[0].bytes = sizeof t - 1;
      if (api->run(context, in, 2, out, 3)) puts(echo_error(context));
      out[0].bytes = sizeof t;
      if (api->queue_run(context, in, 2, out, 3)) return 5;
      memcpy(t, unaligned + 1, sizeof t);
      puts(t[0].data);
      s[1].data = NULL, s[1].size = 1;
      if (api->run(context, in, 2, out, 3)) puts(echo_error(context));
      s[1].data = "", s[1].size = SIZE_MAX;
      if (api->run(context, in, 2, out, 3)) puts(echo_error(context));
      echo_destroy(context);
      return held;
    }
    """.replace("FOLDER", str(echo.parent))
    assert build_and_run(COUNTING_ALLOCATOR + program, echo).splitlines() == [
        "cat||1 0|0",
        "8 4 0|-1 1",
        "input 's' has null data",
        "output 't' needs 64 bytes, but its buffer has 63",
        "cat",
        "string 1 of input 's' has null data",
        "the strings of input 's' may have at most 2147483647 bytes in all",
    ]


def test_only_a_library_with_strings_has_their_code(echo, library):
    assert b"pool of bytes" in echo.read_bytes()
    assert b"pool of bytes" not in library.read_bytes()


def test_the_generated_header_takes_strings():
    Path("colours.onnxtxt").write_text(*listings("docs/inputs.md", "onnx", "colours.onnxtxt"))
    cli("colours.onnxtxt")
    program = r"""
        #include <stdio.h>
        #include "colours.h"
        int main(void) {
          const onnx2so_string names[] = {{"green", 5}, {"blue", 4}};
          int64_t numbers[2];
          onnx2so_context* context;
          if (colours_create(NULL, &context, NULL) || colours_run(context, 2, names, numbers))
            return 1;
          printf("%d %d\n", (int)numbers[0], (int)numbers[1]);
          colours_destroy(context);
          return 0;
        }
    """
    assert build_and_run(program, "./colours.so") == "2 -1\n"


@pytest.mark.parametrize("suffix", [".so", ".onnx"])
def test_run_reads_writes_and_prints(echo, suffix):
    def run(s, *words, status=0):
        return cli(
            "run", echo.with_suffix(suffix), "-i", s, "-i", "x=[1, -1, 2]", *words, status=status
        )

    text, raw = WORDS.astype(str), np.array([[b"\xff", b"a\0b"]] * 3)
    for given, expected in [(np.asfortranarray(text.astype(">U300")), text), (raw, raw)]:
        np.save("s.npy", given)
        run("s=s.npy", "-o", "out")
        assert_array_equal(np.load("out/output_0.npy"), expected, strict=True)
    assert r'string[3, 2]  "\xff" "a\x00b"' in run("s=s.npy").stdout
    write_tensors(Path(), "input", {"s": WORDS})
    run("input_0.pb", "-o", "out", "--format", "pb")
    assert_array_equal(read_tensors(Path("out"), "output")["kept"], WORDS[::2], strict=True)

    np.save("objects.npy", WORDS)
    np.save("numbers.npy", np.ones((3, 2), np.int64))
    for s, message in [
        ("objects.npy", "astype(str)"),
        ("numbers.npy", "input 's' must"),
        ('[["a", 1]]', "holds 1, which is no string"),
        ('[["a"], "b"]', "lists differ"),
        ('["a"', "not valid JSON"),
    ]:
        assert message in run(f"s={s}", status=1).stderr


def test_verify_and_zoo_compare_stored_strings(echo):
    folder = Path("zoo/echo")
    write_tensors(folder / "test_data_set_0", "input", {"s": WORDS, "x": X})
    write_tensors(folder / "test_data_set_0", "output", {"t": WORDS, "y": -X, "kept": WORDS[::2]})
    model = save(folder / "model.onnx", ECHO)
    assert json.loads(cli("zoo", "zoo", "-o", "out", "--json", "--cache", "cache").stdout)["passed"]

    wrong = np.where(WORDS == "cat", "cut", WORDS)
    write_tensors(folder / "test_data_set_0", "output", {"t": wrong, "y": -X, "kept": WORDS[::2]})
    t, _, kept = report("verify", model, echo, status=1)["checks"][0]["outputs"]
    assert (t["type"], t["mismatches"], kept["passed"]) == ("string", 1, True)
    assert t["difference"].endswith('[0, 0], is "cat" instead of "cut"')


def test_invented_strings_reach_the_models_own():
    graph = """g (string[n] s) => (float[n, 2] y) {
      y = ai.onnx.ml.OneHotEncoder<cats_strings = ["%s", "green"], zeros = %d>(s) }"""
    cli(save("strict.onnx", graph % ("red", 0)))
    assert report("verify", "strict.onnx", "strict.so", "--against", "onnxruntime")["passed"]
    assert "give --model or -i" in cli("bench", "strict.so", status=1).stderr
    found = report("bench", "strict.so", "--model", "strict.onnx", "--runs", 1)
    assert found["inputs"] == [{"name": "s", "type": "string", "shape": [1]}]
    cli(save("other.onnx", graph % ("rod", 1)))
    cli("verify", save("lenient.onnx", graph % ("red", 1)), "other.so", status=1)


def test_a_large_vocabulary_as_an_output():
    words = [f"word {k}" for k in range(3000)]
    model = onnx.parser.parse_model(HEADER + "g (int64[n] i) => (string[n] s) { s = Gather(v, i) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(words, object), "v"))
    prepared = onnx2so.backend.prepare(model)
    for ids in [[2999, 0, 0], []]:
        assert prepared.run([np.int64(ids)]).s.tolist() == [words[k] for k in ids]


def test_a_default_of_strings_can_be_fed():
    graph = """g (string[n] s, string[1] end) => (string[n] t) <string[1] end = {"!"}> {
      t = StringConcat(s, end) }"""
    session = onnx2so.load(onnx2so.compile(save("default.onnx", graph), "default.so"))
    assert session.run(None, {"s": ["a"]})[0].tolist() == ["a!"]
    assert session.run(None, {"s": ["a"], "end": ["?"]})[0].tolist() == ["a?"]


def test_maps_in_python(maps):
    session, reference = onnx2so.load(maps, zipmap=True), oracle(maps.with_suffix(".onnx"))
    assert described(session.get_inputs()) == described(reference.get_inputs())
    assert described(session.get_outputs()) == described(reference.get_outputs())
    assert session.get_class_labels() == {"named": ["z", "é", "x"], "numbered": [9, 1]}
    feed = {"m": {"c": 1.5, "unknown": 7.0, "b": 2.0}, "k": {-5: 0.25, 3: 1.0}}
    assert str(session.run(None, feed)) == str(reference.run(None, feed))
    mixed = {"m": {"a": 1, 7: True, "c": np.float32(-np.inf)}, "k": {70: 2}}
    assert session.run(None, mixed) == [[{"z": 0, "é": 1, "x": -np.inf}], [{9: 2, 1: 0}]]
    assert session.run(["numbered"], {"m": {}, "k": {np.int64(70): np.float32(1)}}) == [
        [{9: 1, 1: 0}]
    ]
    assert_allclose(onnx2so.load(maps).run(["named"], feed)[0], [[2, 0, 1.5]])
    backend = onnx2so.backend.prepare(onnx.load(maps.with_suffix(".onnx")))
    assert list(backend.run([feed["m"], feed["k"]])) == reference.run(None, feed)
    for wrong, message in [
        ({"m": [1]}, "input 'm' must be a dict"),
        ({"m": {"a": "1"}}, "input 'm:values' must be float32"),
        ({"k": {2**63: 1.0}}, "input 'k:keys' must be int64, which cannot hold"),
        ({"m": {"a": 1e60}}, "input 'm:values' must be float32, which cannot hold"),
        ({"k": {0.5: 1.0}}, "input 'k:keys' must be int64"),
    ]:
        with pytest.raises(onnx2so.RunError, match=message):
            session.run(None, feed | wrong)


def test_maps_on_the_command_line(maps):
    model = maps.with_suffix(".onnx")
    printed = cli("run", maps, "-i", 'm={"a": 3, "c": 0.5}', "-i", 'k={"-5": 4}').stdout
    assert " ".join(printed.split()) == "named f32[1, 3] 0 3 0.5 numbered f32[1, 2] 0 4"
    assert report("verify", model, maps, "--against", "onnxruntime")["passed"]
    assert "--dim m_size=N" in cli(model, "--shape", "m=2", "-o", "m.so", status=1).stderr

    write_tensors(
        Path(), "output", {"named": np.float32([[0, 3, 0]]), "numbered": np.float32([[4, 0]])}
    )
    for k, (name, value) in enumerate([("m", {"a": np.float32(3)}), ("k", {70: np.float32(4)})]):
        Path(f"input_{k}.pb").write_bytes(
            onnx.numpy_helper.from_dict(value, name).SerializeToString()
        )
    assert report("verify", model, maps, "--data", ".")["passed"]


def test_the_ir_text_keeps_strings_and_classes():
    for graph, line in [
        (LISTS, 'output "p" is optional tensor of strings [2]'),
        (MAPS, 'classes "named" are ["z", "é", "x"]'),
        (ECHO, 'input "s" is tensor of strings'),
    ]:
        text = str(onnx2so.import_model(save("model.onnx", graph)))
        assert line in text
        assert str(onnx2so.Module.parse(text)) == text
