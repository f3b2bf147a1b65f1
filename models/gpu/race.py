"""Times a library beside PyTorch on the same architecture, with all tensors on the device."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from models.gpu.library import ON_GPU, ON_HOST
from models.gpu.packed import Packed
from models.zoo.floats import FLOATS
from models.zoo.recipe import BenchmarkSize

WARM_UP_RUNS = 10
SECONDS = 1.0


def median_seconds(run: Callable[[], object], device: str) -> float:
    """Each run is waited for, as a library's always is."""
    times: list[float] = []
    while len(times) < 2 * WARM_UP_RUNS or sum(times[WARM_UP_RUNS:]) < SECONDS:
        start = time.perf_counter()
        run()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_RUNS:])


def time_library(packed: Packed, file: Path, device: str) -> float:
    def place(array: NDArray[Any]) -> tuple[torch.Tensor, int]:
        tensor = torch.from_numpy(array).to(device)
        return tensor, tensor.data_ptr()

    library = packed.load(file)
    try:
        run = library.bind(packed.inputs(0), ON_GPU if device == "cuda" else ON_HOST, place)
        return median_seconds(run, device)
    finally:
        library.close()


def time_pytorch(name: str, precision: str, device: str, mode: str | None) -> float:
    """`mode` is that of torch.compile, or None for eager. The weights are other random ones."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True
    built = FLOATS[name].build(BenchmarkSize())
    model: Any = built.module.eval().to(device)
    inputs = [value.to(device) for value in built.feeds[0].values()]
    if mode is not None:
        torch.compiler.reset()
        model = torch.compile(model, mode=mode)
    with torch.no_grad(), torch.autocast(device, torch.float16, enabled=precision == "f16"):
        return median_seconds(lambda: model(*inputs), device)
