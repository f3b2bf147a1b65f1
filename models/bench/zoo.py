"""The exported models that the benchmarks run, and the check that comes before any timing."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx

import onnx2so
from models.data_sets import (
    TOLERANCE,
    agrees_despite_quantisation,
    data_sets,
    read_tensors,
    relative_error,
)

DEV = Path(__file__).parents[2] / "dev"
DEFAULT_MODELS = ("mlp", "mobilenet_v2", "resnet50", "minilm")
# It is so small that its time is that of a call from Python, so no mean counts it.
CALL_ONLY = "mlp"
TOLERANCES = {"f32": TOLERANCE, "tf32": 5e-3, "f16": 5e-3, "bf16": 5e-2}


def add_options(parser: argparse.ArgumentParser, models: Sequence[str] = DEFAULT_MODELS) -> None:
    parser.add_argument(
        "models", metavar="MODEL", nargs="*", default=models, help="see ./dev zoo --list"
    )
    zoo = Path(os.environ["ONNX2SO_CACHE"]) / "zoo"
    parser.add_argument("--zoo", type=Path, default=zoo, help="where exported models are kept")


def provide_models(args: argparse.Namespace) -> list[Path]:
    """The folders of the models. It exports those that are missing, and exits if that fails."""
    folders = [args.zoo / name for name in args.models]
    if missing := [folder.name for folder in folders if not (folder / "meta.json").exists()]:
        exported = subprocess.run([DEV, "zoo", args.zoo, *missing], stdout=sys.stderr, check=False)
        if exported.returncode != 0:
            sys.exit(exported.returncode)
    return folders


def measure_each(folders: list[Path], measure: Callable[[Path, Path], None]) -> int:
    """Gives `measure` each folder and a place for its library, and returns the exit status."""
    failures = []
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                measure(folder, Path(scratch) / "model.so")
            except (onnx2so.Error, RuntimeError) as error:
                failures.append(f"{folder.name} failed: {error}")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


def quantises_activations(model: Path) -> bool:
    nodes = onnx.load(model, load_external_data=False).graph.node
    return any(node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") for node in nodes)


def check_outputs(folder: Path, library: Path, tolerance: float = TOLERANCE) -> None:
    session = onnx2so.load(library)
    is_quantised = quantises_activations(folder / "model.onnx")
    for data_set in data_sets(folder):
        expected = read_tensors(data_set, "output")
        found = session.run(list(expected), read_tensors(data_set, "input"))
        for name, value in zip(expected, found, strict=True):
            if is_quantised and agrees_despite_quantisation(value, expected[name]):
                continue
            if (error := relative_error(value, expected[name])) > tolerance:
                raise RuntimeError(f"{name} of {data_set.name} is off by {error:.2g} of its peak")


def compile_and_check(
    folder: Path, library: Path, offload: Sequence[str] = (), precision: str = "f32"
) -> float:
    """Returns the seconds that compiling took."""
    start = time.perf_counter()
    onnx2so.compile(folder / "model.onnx", library, offload=offload, precision=precision)
    seconds = time.perf_counter() - start
    check_outputs(folder, library, TOLERANCES[precision])
    return seconds
