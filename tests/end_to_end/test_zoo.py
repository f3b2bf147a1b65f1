"""`onnx2so zoo` and `onnx2so merge`, and the same on a Dask cluster."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import onnx2so.zoo
from tests.end_to_end.support import COMPILER, cli, parse_model

SCALE = "g (float[n] x) => (float[n] y) { y = Mul(x, w) }"
UNKNOWN = "g (float[2] x) => (y) { a = com.example.Magic(x)  y = com.example.%s(a) }"
ENDLESS = """g (float[1] x) => (y) <bool go = {1}> {
  y = Loop("", go, x) <body = b (int64 i, bool c, v) => (bool c, w) { w = Exp(v) }> }"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2SO_CACHE", str(tmp_path / "cache"))


def add(name, graph=SCALE, factor=2, answer=None, **options):
    """Writes zoo/NAME/model.onnx, with a data set if there is an answer for an input of 1."""
    folder = Path("zoo", name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    model = parse_model(graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([factor]), "w"))
    onnx.save(model, folder / "model.onnx", **options)
    if answer is not None:
        (folder / "test_data_set_0").mkdir()
        for file, value in {"input_0": 1, "output_0": answer}.items():
            np.save(folder / "test_data_set_0" / file, np.float32([value]))


def zoo(*words, source="zoo", out="out", status=0):
    found = json.loads(cli("zoo", source, "-o", out, "--json", *words, status=status).stdout)
    assert found == json.loads(Path(out, "report.json").read_text())
    return found


def column(report, key):
    return {model["name"]: model[key] for model in report["models"]}


def test_each_kind_of_failure_costs_only_its_model():
    add("vision/stored", answer=2)
    add("invented")
    add("wrong", answer=3)
    add("first", UNKNOWN % "Magic")
    add("second <b>|", UNKNOWN % "Other")
    Path("zoo/corrupt.onnx").write_bytes(b"\x08\x09 and no more")
    found = zoo(status=1)

    assert column(found, "status") == {
        "corrupt": "refused",
        "first": "refused",
        "invented": "passed",
        "second <b>|": "refused",
        "vision/stored": "passed",
        "wrong": "wrong",
    }
    assert "truncated" in column(found, "message")["corrupt"]
    assert "output 'y' of test_data_set_0" in column(found, "message")["wrong"]
    assert column(found, "reference")["invented"] == "interpreter"
    assert column(found, "latency_ms")["vision/stored"] > 0
    assert found["missing_operators"] == [
        {"name": "com.example.Magic", "blocks": ["first", "second <b>|"]},
        {"name": "com.example.Other", "blocks": ["second <b>|"]},
    ]
    libraries = sorted(str(path) for path in Path("out/models").rglob("*.so"))
    assert libraries == ["out/models/invented/model.so", "out/models/vision/stored/model.so"]
    assert onnx2so.load(libraries[0]).run(None, {"x": np.float32([4])})[0] == 8

    suite = ElementTree.parse("out/junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("6", "4")
    assert suite.find("testcase[@name='second <b>|']/failure").get("type") == "refused"
    for page in ["summary.md", "report.html"]:
        text = Path("out", page).read_text()
        assert "2 passed, 1 wrong, 3 refused" in text
        assert "<b>" not in text


def test_a_model_is_counted_under_all_that_blocks_it():
    add("both", "g (float[2] x) => (y, z) { y = com.example.Magic(x)  z = Relu<odd = 1>(x) }")
    add(
        "nested",
        """g (float[2] x, bool c) => (y) { y = If(c) <
          then_branch = a () => (r) { r = Relu<odd = 1>(x) },
          else_branch = b () => (s) { s = Neg(x) }> }""",
    )
    add("input", "g (complex64[2] x) => (y) { y = Identity(x) }")
    add("cast", "g (float[2] x) => (y) { y = Cast<to = 14>(x) }")
    onnx.save(parse_model(SCALE, opset=99), "zoo/later.onnx")
    assert {row["name"]: row["blocks"] for row in zoo(status=1)["missing_operators"]} == {
        "Relu, as used": ["both", "nested"],
        "com.example.Magic": ["both"],
        "the type complex64": ["cast", "input"],
        "opset 99": ["later"],
    }


def test_the_limits_on_time_and_memory():
    add("endless", ENDLESS)
    add("greedy", "g (float[1] x) => (y) <int64[1] s = {2000000000}> { y = Expand(x, s) }")
    found = zoo("--timeout", 5, "--memory", 1, status=1)
    assert column(found, "status") == {"endless": "timed_out", "greedy": "refused"}
    assert "out of memory" in column(found, "message")["greedy"]


def verifier_of(process):
    """Waits for the child that runs a model."""
    while True:
        for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
            try:
                for child in children.read_text().split():
                    words = Path(f"/proc/{child}/cmdline").read_text()
                    if "verify" in words and "endless" in words:
                        return int(child)
            except OSError:
                continue
        assert process.poll() is None
        time.sleep(0.01)


def test_a_crash_costs_only_its_model():
    add("endless", ENDLESS)
    add("good")
    process = subprocess.Popen([COMPILER, "zoo", "zoo", "-o", "out"])
    os.kill(verifier_of(process), signal.SIGSEGV)
    assert process.wait() == 1
    found = json.loads(Path("out/report.json").read_text())
    assert column(found, "status") == {"endless": "crashed", "good": "passed"}


def test_it_resumes_after_an_interrupt():
    add("endless", ENDLESS)
    add("good")
    command = [COMPILER, "zoo", "zoo", "-o", "out", "--cache-size=0", "-j2"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "passed good" in process.stderr.readline()
    process.kill()
    process.wait()
    add("endless")
    assert column(zoo("--cache-size=0"), "reused") == {"endless": False, "good": True}


def test_the_cache_goes_by_content_and_flags():
    def is_reused(*flags, status=0):
        shutil.rmtree("out", ignore_errors=True)
        return column(zoo(*flags, status=status), "reused")["a"]

    external = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    add("a", answer=2, **external)
    assert not is_reused()
    add("a", answer=2, **external)
    assert is_reused()
    assert not is_reused("-O1")
    assert not is_reused("--cpu", "portable")
    add("a", factor=3, answer=2, **external)
    assert not is_reused(status=1)
    add("a", answer=3, **external)
    assert not is_reused(status=1)


@pytest.mark.parametrize("file", ["model.so", "model.h", "result.json"])
def test_a_corrupt_entry_is_made_again(file):
    add("a", answer=2)
    zoo(out="first")
    (damaged,) = Path("cache").rglob(file)
    damaged.write_bytes(damaged.read_bytes()[:-9] + b"corrupted")
    assert column(zoo(out="second"), "reused") == {"a": False}
    assert column(zoo(out="third"), "reused") == {"a": True}


def test_runs_at_once_share_a_cache_that_stays_within_its_size():
    for k in range(4):
        add(f"m{k}", factor=k, answer=k)
    limit = 2.5 * zoo("--cache-size=0", "--only=m0")["models"][0]["library_bytes"]
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda out: zoo(f"--cache-size={limit / 1e9}", out=out), "abc")
        assert all(found["passed"] for found in runs)
    kept = [file.stat().st_size for file in Path("cache").rglob("*") if file.is_file()]
    assert 0 < sum(kept) <= limit


def test_a_manifest_gives_flags_and_known_failures():
    add("a", answer=2)
    add("b", UNKNOWN % "Magic")
    manifest = """{"format_version": 1, "flags": ["-O1", "--dim", "n=1..4"], "models": [
      // Later entries refine the folder.
      {"path": "."},
      {"path": "a/model.onnx", "name": "fast", "flags": ["-O3"]},
      {"path": "b", "known_failure": "needs Magic"}]}"""
    Path("zoo/zoo.json").write_text("\ufeff" + manifest, newline="\r\n")
    found = zoo(source="zoo/zoo.json")
    assert column(found, "known_failure") == {"a": None, "b": "needs Magic", "fast": None}
    assert column(found, "flags")["a"] == ["--opt-level=1", "--dim=n=1..4"]
    assert column(found, "flags")["fast"] == ["--opt-level=3", "--dim=n=1..4"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_manifest_as_people_write_it(encoding):
    for name in ["a", "deep/er/b", "c"]:
        add(name)
    add("fixed", SCALE.replace("[n]", "[1]"))
    Path("zoo/c/model.onnx").rename("zoo/C.ONNX")
    manifest = """{"$schema": "zoo.schema.json", "flags": "-O1 --dim 'n=1..4' --dim typo=2",
    "models": [
      "zoo/*.ONNX", "zoo/d*/**/*.onnx", "zoo/fixed",
      {"path": "zoo/a/model.onnx", "flags": ["--opt-level", 2]},
      {"path": "zoo/a/model.onnx", "flags": "-O3",},
    ],}"""
    Path("zoo.json").write_text(manifest, encoding)
    notes = cli("zoo", "zoo.json", "-o", "out").stderr
    assert "'zoo/a' is listed twice" in notes
    assert "no model has the dimension of --dim typo=2" in notes
    assert column(json.loads(Path("out/report.json").read_text()), "flags") == {
        "zoo/C": ["--opt-level=1", "--dim=n=1..4"],
        "zoo/a": ["--opt-level=3", "--dim=n=1..4"],
        "zoo/a~1": ["--opt-level=2", "--dim=n=1..4"],
        "zoo/deep/er/b": ["--opt-level=1", "--dim=n=1..4"],
        "zoo/fixed": ["--opt-level=1"],
    }


def test_a_tolerance_is_a_flag_and_a_pass_under_it_is_not_reused_without_it():
    add("a", answer=2.01)
    manifest = {"format_version": 1, "models": [{"path": "zoo", "flags": ["--atol", "0.1"]}]}
    Path("zoo.json").write_text(json.dumps(manifest))
    assert zoo(source="zoo.json")["passed"]
    assert zoo("--rtol", "0.01")["passed"]
    assert column(zoo(status=1), "status") == {"a": "wrong"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"path": "zoo", "flag": []}, "there is no key 'flag'"),
        ({"name": "a"}, "needs a 'path'"),
        ({"path": ["zoo"]}, "'path' must be a string"),
        ({"path": "zoo", "flags": {"O": 1}}, "in 'flags': a list or a string"),
        ("zoo/b*", "no model matches"),
        ({"path": "zoo", "flags": ["--fast"]}, "--fast"),
        ({"path": "zoo/a/model.onnx", "name": "../up"}, "cannot be the name"),
    ],
)
def test_a_faulty_manifest_is_named(entry, cause):
    add("a")
    Path("zoo.json").write_text(json.dumps({"format_version": 1, "models": [entry]}))
    message = cli("zoo", "zoo.json", "-o", "out", status=1).stderr
    assert cause in message
    assert "in entry 1" in message


@pytest.mark.parametrize("version", [0, 2, 1.5, "1"])
def test_a_manifest_of_an_unknown_version_is_refused(version):
    Path("zoo.json").write_text(json.dumps({"format_version": version, "models": []}))
    message = cli("zoo", "zoo.json", "-o", "out", status=1).stderr
    assert f"has format_version {json.dumps(version)}," in message


def test_a_baseline_fails_only_on_what_got_worse():
    add("a", answer=2)
    add("b", answer=9)
    zoo(out="old", status=1)
    assert zoo("--baseline", "old/report.json")["regressions"] == []
    add("a", answer=9)
    found = zoo("--baseline", "old/report.json", "--allow", "a", status=1)
    assert found["regressions"] == [{"name": "a", "message": "it passed, and is now wrong"}]


def test_a_baseline_has_a_line_for_each_model_that_changed_until_that_is_accepted():
    for name in ["deleted", "rounded", "renamed", "saved_again", "zeroed"]:
        add(name, answer=2)
    zoo()
    cli("accept", "out", "--baseline", "baseline.json")
    shutil.rmtree("zoo/deleted")
    add("rounded", factor=2.1, answer=2.1)
    add("renamed", SCALE.replace("y", "z"), answer=2)
    add("saved_again", factor=2.001, answer=2.001)
    add("zeroed", factor=0)
    found = zoo("--baseline", "baseline.json", status=1)
    assert {x["name"]: x["message"] for x in found["regressions"]} == {
        "deleted": "it passed, and is now missing",
        "renamed": "its output 'y' is gone",
        "rounded": "its output 'y' moved by 0.048 of its norm",
        "zeroed": "its output 'y' moved by 1 of its norm",
    }
    assert column(found, "output_change")["saved_again"] == pytest.approx(5e-4, rel=0.01)
    assert len(ElementTree.parse("out/junit.xml").findall("*/failure")) == 4
    digest = subprocess.check_output(["b3sum", "zoo/zeroed/model.onnx"], text=True).split()[0]
    assert column(found, "model_blake3")["zeroed"] == digest
    assert f"| {found['models'][0]['cpu']} | {digest[:12]} |" in Path("out/summary.md").read_text()

    cli("accept", "out/report.json", "deleted", "renamed", "--baseline", "baseline.json")
    found = zoo("--baseline", "baseline.json", "--max-change=0.1", status=1)
    assert [x["name"] for x in found["regressions"]] == ["zeroed"]
    assert (
        "neither report"
        in cli("accept", "out", "other", "--baseline", "baseline.json", status=2).stderr
    )
    cli("accept", "out", "--baseline", "baseline.json")
    assert zoo("--baseline", "baseline.json")["passed"]


def test_no_model_goes_unguarded_in_silence():
    add("a", answer=2)
    add("more/b", answer=2)
    run = ["zoo", "zoo", "-o", "out", "--cache-size=0", "--baseline", "baseline.json"]
    assert "make it with 'onnx2so accept'" in cli(*run, status=1).stderr

    zoo("--only", "more/b")
    accept = ["accept", "out", "--baseline", "baseline.json"]
    assert "a run with --only; name the models" in cli(*accept, status=2).stderr
    assert "did you mean 'more/b'?" in cli(*accept, "b", status=2).stderr
    cli(*accept, "more/b")
    notes = [line for line in cli(*run).stderr.splitlines() if "unguarded" in line]
    assert notes == ["note: a is unguarded until 'onnx2so accept' takes it into the baseline"]


def test_a_time_that_would_fail_is_measured_again():
    add("a", answer=2)
    (model,) = zoo()["models"]
    # The same library cannot be slower, so the baseline gets another, and a hundredfold margin.
    model |= {"library_blake3": "other", "yardsticks": 100 * model["yardsticks"]}
    Path("baseline.json").write_text(json.dumps(zoo() | {"models": [model]}))
    record = json.loads(Path("out/models/a/result.json").read_text())
    record["outcome"]["yardsticks"] = 1e6
    Path("out/models/a/result.json").write_text(json.dumps(record))
    found = zoo("--baseline", "baseline.json", "--max-slowdown=1.2")
    assert column(found, "reused") == {"a": True}
    assert column(found, "yardsticks")["a"] < 1e6


def test_a_report_of_the_first_version_is_still_a_baseline():
    add("a", answer=2)
    stored = Path(__file__).with_name("zoo_report_1.json")
    found = zoo("--baseline", stored, "--max-slowdown", 2, status=1)
    assert "its latency rose from 1 ns" in found["regressions"][0]["message"]


def test_shards_cover_the_zoo_and_merge():
    for name in "abc":
        add(name, answer=2)
    parts = [list(column(zoo("--shard", f"{k}/2", out=f"s{k}"), "status")) for k in (1, 2)]
    assert parts == [["a", "c"], ["b"]]
    whole = json.loads(cli("merge", "s2", "s1/report.json", "-o", "out", "--json").stdout)
    assert column(whole, "status") == dict.fromkeys("abc", "passed")
    assert "shard 2/2 is missing" in cli("merge", "s1", "-o", "out", status=1).stderr


def test_a_dask_cluster_that_loses_a_worker():
    from distributed import Client, LocalCluster

    for k in range(4):
        add(f"m{k}", factor=k, answer=k)
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(**settings) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        processes = client.run(os.getpid)
        running = pool.submit(onnx2so.zoo.run, "zoo", "out", client, options=["-O1"])
        while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
            assert not running.done(), running.result()
        os.kill(processes[busy[0]], signal.SIGKILL)
        found = running.result()
    assert column(found, "status") == {f"m{k}": "passed" for k in range(4)}
    assert found == json.loads(Path("out/report.json").read_text())


def test_sizes_are_chosen_and_shown_beside_both_latencies():
    add("open")
    add("stored", answer=2)
    add(
        "filter", "g (float[1, 1, t] x) => (y) <float[1, 1, 4] f = {1, 2, 3, 4}> { y = Conv(x, f) }"
    )
    found = zoo("--size", "n=40", "--against", "onnxruntime")
    assert column(found, "dims") == {"filter": {"t": 4}, "open": {"n": 40}, "stored": {"n": 40}}
    assert column(found, "input_shapes")["filter"] == {"x": [1, 1, 4]}
    assert set(column(found, "reference").values()) == {"onnxruntime"}
    assert min(column(found, "onnxruntime_latency_ms").values()) > 0
    assert column(found, "cosine")["open"] == pytest.approx(1)
    page = Path("out/summary.md").read_text()
    assert "| Latency | onnxruntime | At sizes |" in page
    assert "| n=40 |" in page


def test_a_model_with_nothing_finite_does_not_pass():
    add("a", factor=np.nan)
    (model,) = zoo(status=1)["models"]
    assert (model["status"], "nothing finite" in model["message"]) == ("refused", True)


def is_private(folder):
    return folder.stat().st_mode & 0o077 == 0


def test_the_cache_is_private_and_an_open_one_is_mended():
    add("a")
    zoo()
    cache = Path("cache/libraries")
    (entry,) = cache.iterdir()
    assert all(map(is_private, [cache.parent, cache, entry]))
    for folder in [cache, entry]:
        folder.chmod(0o755)
    shutil.rmtree("zoo/a")
    add("b", factor=3)
    zoo()
    assert all(map(is_private, [cache, *cache.iterdir()]))


def test_a_cache_folder_with_other_uses_stays_open_but_not_its_entries():
    add("a")
    Path("common").mkdir()
    Path("common").chmod(0o755)
    Path("common/notes.txt").write_text("")
    zoo("--cache=common")
    assert not is_private(Path("common"))
    assert [is_private(path) for path in Path("common").iterdir() if path.is_dir()] == [True]


REPORTS = ["report.json", "junit.xml", "summary.md", "report.html"]


@pytest.mark.parametrize(
    "file", REPORTS + [f"models/a/{name}" for name in ["model.so", "model.h", "result.json"]]
)
def test_a_file_of_the_users_is_not_replaced(file):
    add("a")
    mine = Path("out", file)
    mine.parent.mkdir(parents=True)
    mine.write_text("# My own\n")
    assert "did not write" in cli("zoo", "zoo", "-o", "out", status=1).stderr
    if file in REPORTS:
        stored = Path(__file__).with_name("zoo_report_1.json")
        assert "did not write" in cli("merge", stored, "-o", "out", status=1).stderr
    assert [path for path in Path("out").rglob("*") if path.is_file()] == [mine]
    assert mine.read_text() == "# My own\n"
