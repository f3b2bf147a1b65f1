"""Time one step of a decoder whose KV cache stays in place, against the speed of memory.

A step has to read each weight and the whole cache once, and can be no faster than that. It is
timed only after its logits have been compared with onnxruntime's.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

import onnx2so
from models.bench.profile import profile
from models.bench.table import cpu_name, milliseconds, print_header, print_row
from models.bench.zoo import add_options, measure_each, provide_models
from models.data_sets import TOLERANCE, Arrays, relative_error

ROUNDS = 5
STEPS_IN_ROUND = 15


def step_after(cached: int) -> Arrays:
    return {
        "input_ids": np.ones((1, 1), np.int64),
        "attention_mask": np.ones((1, cached + 1), np.int64),
        "position_ids": np.full((1, 1), cached),
    }


def random_cache(session: onnx2so.Session, cached: int) -> Arrays:
    rng = np.random.default_rng(0)
    return {
        port.name: rng.standard_normal(
            [cached if size == "past_seq" else int(size) for size in port.shape], np.float32
        )
        for port in session.get_state_info()
    }


def check_step(model: Path, session: onnx2so.Session, cache: Arrays, cached: int) -> None:
    peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (expected,) = peer.run(["logits"], step_after(cached) | cache)
    (found,) = session.run(["logits"], step_after(cached))
    if (error := relative_error(found, expected)) > TOLERANCE:
        raise RuntimeError(f"the logits are off by {error:.2g} of their peak")


def time_step(session: onnx2so.Session, inputs: Arrays, cached: int) -> float:
    times = []
    for _ in range(STEPS_IN_ROUND):
        session.truncate_state(cached)
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_on(model: Path, library: Path, cached: int, threads: int) -> None:
    """A shared machine's speed drifts, so each round measures both the memory and the step."""
    session = onnx2so.load(library, threads=threads)
    cache = random_cache(session, cached)
    session.set_state(cache)
    check_step(model, session, cache, cached)
    sizes = [f"--dim=past_seq={cached}", f"--dim=total_seq={cached + 1}"]
    rounds = []
    for _ in range(ROUNDS):
        report = profile(library, threads, "--runs=1", *sizes)
        rounds.append(
            (time_step(session, step_after(cached), cached), report["limits"]["gb_per_s"] * 1e9)
        )
    # Of an embedding that is not also the last layer, the kernels read only one row.
    moved = min(
        library.stat().st_size + sum(value.nbytes for value in cache.values()),
        sum(kernel["bytes"] for kernel in report["kernels"]),
    )
    seconds, limit = map(statistics.median, zip(*rounds, strict=True))
    share = statistics.median(moved / step / memory for step, memory in rounds)
    print_row(
        model.parent.name,
        threads,
        milliseconds(seconds),
        f"{1 / seconds:.1f}",
        f"{moved / 1e6:.0f}",
        f"{moved / seconds / 1e9:.1f}",
        f"{limit / 1e9:.1f}",
        f"{share:.0%}",
    )


def measure(folder: Path, library: Path, args: argparse.Namespace) -> None:
    model = folder / "model.onnx"
    dims: dict[str, int | tuple[int, int]] = {"batch": 1, "past_seq": (0, args.cached + 1)}
    onnx2so.compile(model, library, state="auto", dims=dims)
    for threads in args.threads:
        measure_on(model, library, args.cached, threads)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench decoding", description=__doc__)
    add_options(parser, ["smollm2"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--cached", type=int, default=1024, help="how many tokens come before")
    args = parser.parse_args()
    folders = provide_models(args)

    print(f"{cpu_name()}; {args.cached} tokens cached\n")
    rates = ["Moved (GB/s)", "Memory (GB/s)", "Share"]
    print_header("Model", "Threads", "Step (ms)", "Tokens/s", "Weights and cache (MB)", *rates)
    return measure_each(folders, lambda folder, library: measure(folder, library, args))


if __name__ == "__main__":
    sys.exit(main())
