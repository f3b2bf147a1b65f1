"""What it costs to start an engine on a model, in time and in memory that no process can share.

python -m models.bench.probe ENGINE FOLDER LIBRARY THREADS
"""

import ctypes
import importlib
import re
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from models.bench.worker import ENGINES
from models.data_sets import read_tensors

PROCESSES = 3
RUNS = 3
SECONDS_BETWEEN_SAMPLES = 0.001


class Startup(NamedTuple):
    load_seconds: float
    """To open the library and create a context, or to create a session."""
    first_run_seconds: float
    peak_private_bytes: float
    """While loading and running, beyond what the imported engine and the inputs take."""


def private_bytes(process: int | str) -> int:
    """Mapped files, such as a library's weights, do not count."""
    found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def measure_once(engine: str, folder: Path, library: Path, threads: int) -> Startup:
    """Linux keeps no peak of private memory, so this samples it until the process reports."""
    command = [sys.executable, "-m", __name__, engine, str(folder), str(library), str(threads)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        assert process.stdout
        peak = before = int(process.stdout.readline() or 0)
        has_reported = False
        while not has_reported:
            has_reported = bool(select.select([process.stdout], [], [], SECONDS_BETWEEN_SAMPLES)[0])
            peak = max(peak, private_bytes(process.pid))
        if not (answer := process.stdout.readline()):
            raise RuntimeError(f"{engine} cannot run the model")
    load, first_run = map(float, answer.split())
    return Startup(load, first_run, peak - before)


def measure_startup(engine: str, folder: Path, library: Path, threads: int) -> Startup:
    """The medians of several new processes, with the files in the page cache."""
    samples = [measure_once(engine, folder, library, threads) for _ in range(PROCESSES)]
    return Startup(*map(statistics.median, zip(*samples, strict=True)))


def main() -> None:
    engine, folder, library, threads = sys.argv[1:]
    importlib.import_module(engine)
    feed = read_tensors(Path(folder) / "test_data_set_0", "input")
    ctypes.CDLL(None).malloc_trim(0)  # Else the engine would reuse freed pages, unseen.
    print(private_bytes("self"), flush=True)
    start = time.perf_counter()
    run = ENGINES[engine](Path(folder) / "model.onnx", library, int(threads), feed)
    loaded = time.perf_counter()
    run()
    finished = time.perf_counter()
    for _ in range(RUNS - 1):
        run()
    print(loaded - start, finished - loaded, flush=True)
    sys.stdin.read()  # The session must outlive the last sample.


if __name__ == "__main__":
    main()
