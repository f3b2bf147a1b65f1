"""Run ONNX's back-end tests, each through a library that is compiled for it.

The exit status is 1 if a test crashes, or does worse than tools/conformance/not_passing.txt says.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping

import onnx

from tools.conformance.outcome import (
    Outcome,
    Verdict,
    is_regression,
    line_of,
    read_list,
    update_list,
)
from tools.conformance.suite import Suite
from tools.conformance.workers import run_all


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog="./dev conformance", description=__doc__)
    add = made.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="only tests whose names match one of these")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes to use")
    add("-O", dest="level", type=int, choices=range(4), default=3, help="the optimisation level")
    add("--target", choices=["llvm", "cuda"], default="llvm", help="what runs the models")
    add("--timeout", type=int, default=300, metavar="SECONDS", help="for one test (default: 300)")
    add("-v", "--verbose", action="store_true", help="print every outcome, not only surprises")
    add("--update", action="store_true", help="write the outcomes to the list")
    return made


def summary_of(outcomes: Mapping[str, Outcome]) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    return (
        f"{counts[Verdict.PASSES] + counts[Verdict.BOUND]} of {len(outcomes)} tests of onnx "
        f"{onnx.__version__} pass, {counts[Verdict.BOUND]} of them with inputs bound at the first "
        f"run; {counts[Verdict.REFUSED]} are refused, {counts[Verdict.FAILS]} fail and "
        f"{counts[Verdict.CRASHES]} crash"
    )


def main() -> int:
    options = parser().parse_args()
    if options.jobs < 1:
        parser().error("--jobs must be at least 1")
    suite = Suite(options.level, options.target)
    try:
        pattern = re.compile("|".join(options.patterns))
    except re.error as error:
        parser().error(f"a pattern is not a regular expression: {error}")
    names = list(filter(pattern.search, suite.names()))
    if not names:
        parser().error("no test has such a name")

    listed = read_list()
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="onnx2so-") as folder:
        # ONNX writes the data of its larger models there, and a crash leaves its files behind.
        os.environ["ONNX_MODELS"] = tempfile.tempdir = folder
        for name, outcome in run_all(names, suite.run, options.jobs, options.timeout):
            outcomes[name] = outcome
            if options.verbose or is_regression(outcome, listed.get(name)):
                print(line_of(name, outcome), flush=True)
    print(summary_of(outcomes))

    if options.update:
        update_list(outcomes)
        listed = read_list()
    if gained := sum(outcome.passes and name in listed for name, outcome in outcomes.items()):
        print(f"{gained} that pass are listed as not passing; --update removes them")
    if lost := sum(is_regression(outcome, listed.get(name)) for name, outcome in outcomes.items()):
        print(f"error: {lost} crash, or do worse than the list says")
    return 1 if lost else 0


if __name__ == "__main__":
    sys.exit(main())
