"""Times engines against each other.

Each runs in a process of its own, because idle workers spin. A shared machine's speed drifts
within seconds, so the engines take short turns on the same cores, and a ratio is the median of
the turns' ratios.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

LEAST_TURNS = 9


@dataclass(frozen=True)
class Race:
    turns: dict[str, list[float]]
    """Each engine's seconds for a run, in each turn. A peer that cannot run the model is absent."""
    errors: dict[str, float]
    """Each engine's largest error in norm."""

    def seconds(self, engine: str) -> float:
        return statistics.median(self.turns[engine])

    def speed_up(self, ours: str = "onnx2so", peers: Collection[str] | None = None) -> float:
        """The time of the peer that comes closest, over ours. By default all others are peers."""
        return min(
            statistics.median(
                peer / our for peer, our in zip(theirs, self.turns[ours], strict=True)
            )
            for engine, theirs in self.turns.items()
            if engine != ours and (peers is None or engine in peers)
        )


def start_worker(engine: str, folder: Path, library: Path, threads: int) -> subprocess.Popen[bytes]:
    cores = sorted(os.sched_getaffinity(0))[:threads]
    return subprocess.Popen(
        [sys.executable, "-m", "models.bench.worker", engine, folder, library, str(threads)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def take_turn(engine: str, worker: subprocess.Popen[bytes]) -> float:
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):
        worker.stdin.write(b"\n")
    if not (answer := worker.stdout.readline()):
        raise RuntimeError(f"{engine} cannot run the model")
    return float(answer)


def errors_of(workers: dict[str, subprocess.Popen[bytes]]) -> dict[str, float]:
    """Waits until each has loaded and run the model, and leaves out those that fail to."""
    errors = {}
    for engine, worker in workers.items():
        with suppress(RuntimeError):
            errors[engine] = take_turn(engine, worker)
    return errors


def race(engines: list[str], folder: Path, library: Path, threads: int, seconds: float) -> Race:
    """Races on data set 0 of the model in `folder`, which `library` was compiled from."""
    with ExitStack() as stack:
        workers = {
            engine: stack.enter_context(start_worker(engine, folder, library, threads))
            for engine in engines
        }
        errors = errors_of(workers)
        workers = {engine: workers[engine] for engine in errors}
        if "onnx2so" not in workers or len(workers) == 1:
            raise RuntimeError(f"{', '.join(sorted({*engines} - {*workers}))} cannot run the model")
        turns: dict[str, list[float]] = {engine: [] for engine in workers}
        end = time.perf_counter() + seconds
        while len(turns["onnx2so"]) < LEAST_TURNS or time.perf_counter() < end:
            for engine, worker in workers.items():
                turns[engine].append(take_turn(engine, worker))
        return Race(turns, errors)
