"""Compiles generated ONNX graphs, and compares them with onnxruntime and ONNX's reference.

Each graph follows from its seed, and runs on three feeds. One that is wrong or refused, or that
crashes, fails the command. Those that are wrong, refused or undecided are shrunk, and written as
cases to the output folder. A person has to judge one that is undecided.
"""

import argparse
import os
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from models.data_sets import write_tensors
from tests.differential.generator import Generator
from tests.differential.graph import text_of
from tests.differential.judge import Finding, judge
from tests.differential.recipes import RECIPES
from tests.differential.shrink import shrink
from tests.end_to_end.support import ROOT, oracle
from tools.conformance.outcome import Outcome, Verdict
from tools.conformance.workers import run_all

LEVELS = (3, 0, 3, 1, 3, 2)
SECONDS_PER_GRAPH = 300
CRASH = "crashes"
FAULTS = (Finding.WRONG, Finding.REFUSED, CRASH)


def graph_of(seed):
    with np.errstate(all="ignore"):
        return Generator(seed).grow(RECIPES)


def save(graph, folder):
    """In the layout of a case, with onnxruntime's outputs."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    model = graph.model()
    onnx.save(model, folder / "model.onnx")
    (folder / "model.onnxtxt").write_text(text_of(graph))
    session, names = oracle(model.SerializeToString()), [value.name for value in graph.outputs]
    for which in range(graph.feed_count):
        feed, data_set = graph.feed(which), folder / f"test_data_set_{which}"
        write_tensors(data_set, "input", feed)
        write_tensors(data_set, "output", dict(zip(names, session.run(None, feed), strict=True)))


def try_seed(folder, name, target="llvm"):
    """The reason is the finding, and on a second line what is known of it."""
    graph, level = graph_of(int(name)), LEVELS[int(name) % len(LEVELS)]
    judged = partial(judge, level=level, target=target)
    judgement = judged(graph)
    if judgement.finding in (Finding.AGREES, Finding.EXPLAINED, Finding.SKIPPED):
        return Outcome(Verdict.PASSES, judgement.finding)
    graph = shrink(graph, lambda smaller: judged(smaller).finding == judgement.finding)
    save(graph, folder / name)
    operators = " ".join(step.operators for step in graph.steps)
    detail = judged(graph).detail.splitlines()[0]
    return Outcome(Verdict.FAILS, f"{judgement.finding}\n-O{level} {operators}: {detail}")


def try_oracle(name):
    graph = graph_of(int(name))
    session = oracle(graph.model().SerializeToString())
    for which in range(graph.feed_count):
        session.run(None, graph.feed(which))
    return Outcome(Verdict.PASSES)


def findings_of(seeds, target, jobs, folder):
    """Each seed, its finding and the details. Shrunk failures are written to `folder`."""
    for name, outcome in run_all(
        map(str, seeds), partial(try_seed, folder, target=target), jobs, SECONDS_PER_GRAPH
    ):
        if outcome.verdict == Verdict.CRASHES:
            ((_, alone),) = run_all([name], try_oracle, 1, SECONDS_PER_GRAPH)
            yield name, CRASH if alone.passes else Finding.SKIPPED, outcome.reason
        else:
            yield name, *outcome.reason.partition("\n")[::2]


def main():
    parser = argparse.ArgumentParser(prog="./dev differential", description=__doc__)
    parser.add_argument("seeds", nargs="*", default=["0:20000"], help="N or FIRST:END (0:20000)")
    parser.add_argument(
        "--target",
        choices=("llvm", "cuda"),
        default="llvm",
        help="cuda needs a GPU or ./dev emulate",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build/differential", help="for cases"
    )
    args = parser.parse_args()
    ends = [[int(end) for end in text.split(":")] for text in args.seeds]
    seeds = [seed for pair in ends for seed in (range(*pair) if len(pair) == 2 else pair)]
    counts = Counter()
    for name, finding, detail in findings_of(seeds, args.target, args.jobs, args.output):
        counts[finding] += 1
        if detail:
            print(f"seed {name}: {finding}: {detail}", flush=True)
    for finding, count in counts.most_common():
        print(f"{count:6} {finding}")
    return 1 if any(counts[fault] for fault in FAULTS) else 0


if __name__ == "__main__":
    sys.exit(main())
