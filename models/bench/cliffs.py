"""Look for operators that are slower than in onnxruntime, and print a table, worst first.

A NAME selects the cases that begin with it. Both engines run on one thread in this process, in
turns, and a case is timed only after its outputs have been checked.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import onnx2so
from models.bench.cliff_cases import OPERATORS, build
from models.bench.cliff_layers import LAYERS
from models.bench.table import cpu_name, milliseconds, print_header, print_row
from models.data_sets import Arrays, relative_error

CASES = OPERATORS | LAYERS
FEWEST_TURNS = 3
SECONDS_PER_TURN = 0.02


def turn(session: Any, feed: Arrays) -> float:
    times: list[float] = []
    while sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(name: str, cpu: str, seconds: float) -> tuple[float, ...]:
    """The speed-up, our time and onnxruntime's."""
    model, feed = build(CASES[name])
    with tempfile.TemporaryDirectory() as folder:
        ours = onnx2so.load(onnx2so.compile(model, Path(folder) / "model.so", cpu=cpu), threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for found, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
        # Quantised results may differ by a step, but indices may not.
        error = relative_error(np.asarray(found, np.float64), wanted.astype(np.float64))
        if not error <= (0 if wanted.dtype == np.int64 else CASES[name].tolerance):
            raise RuntimeError(f"the outputs of '{name}' differ from onnxruntime's")
    turns: list[tuple[float, float, float]] = []
    end = time.perf_counter() + seconds
    while len(turns) < FEWEST_TURNS or time.perf_counter() < end:
        our, their = turn(ours, feed), turn(theirs, feed)
        turns.append((their / our, our, their))
    return tuple(map(statistics.median, zip(*turns, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cliffs", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=0.4, help="for each case")
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--floor", type=float, default=0, help="fail if any speed-up is lower")
    args = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(args.names))]
    if not names:
        parser.error(f"the cases are {', '.join(CASES)}")
    rows = sorted((measure(name, args.cpu, args.seconds), name) for name in names)
    print(f"{cpu_name()}; onnxruntime {onnxruntime.__version__}\n")
    print_header("Case", "onnx2so (ms)", "onnxruntime (ms)", "Speed-up")
    for (ratio, our, their), name in rows:
        print_row(name, milliseconds(our), milliseconds(their), f"{ratio:.2f}x")
    print(f"\nGeometric mean: {statistics.geometric_mean(row[0] for row, _ in rows):.2f}x")
    sys.exit(rows[0][0][0] < args.floor)


if __name__ == "__main__":
    main()
