"""One engine in a process of its own, which times a short burst of runs whenever it is asked.

Its first answer is instead the largest error of an output, beside the stored ones.

python -m models.bench.worker ENGINE FOLDER LIBRARY THREADS
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from models.data_sets import Arrays, error_in_norm, read_tensors

Run = Callable[[], Any]

SECONDS_PER_TURN = 0.04
# onnxruntime's workers spin for up to about this long after a run.
SECONDS_TO_SPIN_DOWN = 0.05


def with_onnx2so(_: Path, library: str, threads: int, feed: Arrays) -> Run:
    import onnx2so

    session = onnx2so.load(library, threads=threads, zipmap=True)
    return lambda: session.run(None, feed)


def with_sibling(stem: str, model: Path, library: str, threads: int, feed: Arrays) -> Run:
    """The library of that name beside the plain one, which was compiled with other options."""
    return with_onnx2so(model, str(Path(library).with_stem(stem)), threads, feed)


def with_onnxruntime(model: Path, _: str, threads: int, feed: Arrays) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def with_openvino(model: Path, _: str, threads: int, feed: Arrays, *, in_f32: bool = True) -> Run:
    """As it ships, it picks bfloat16 where the CPU has that."""
    os.environ["CI"] = "true"  # Turns OpenVINO's telemetry off.
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if in_f32:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


ENGINES: dict[str, Callable[[Path, str, int, Arrays], Run]] = {
    "onnx2so": with_onnx2so,
    **{stem: partial(with_sibling, stem) for stem in ["dnnl", "tf32", "bf16"]},
    "onnxruntime": with_onnxruntime,
    "openvino": with_openvino,
    "openvino-default": partial(with_openvino, in_f32=False),
}


def take_turn(run: Run) -> float:
    """The median seconds of a short warm burst."""
    run()
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_TURN
    while time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    time.sleep(SECONDS_TO_SPIN_DOWN)
    return statistics.median(times)


def main() -> None:
    engine, folder, library, threads = sys.argv[1:]
    feed = read_tensors(Path(folder) / "test_data_set_0", "input")
    run = ENGINES[engine](Path(folder) / "model.onnx", library, int(threads), feed)
    found, stored = run(), read_tensors(Path(folder) / "test_data_set_0", "output").values()
    errors = [error_in_norm(found[k], y) for k, y in enumerate(stored) if y.dtype.kind == "f"]
    sys.stdin.readline()
    print(max(errors, default=0), flush=True)
    for _ in sys.stdin:
        print(take_turn(run), flush=True)


if __name__ == "__main__":
    main()
