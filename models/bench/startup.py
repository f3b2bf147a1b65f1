"""Measure what it costs to compile models of the zoo and to start them, beside onnxruntime.

Loading is opening the library and creating a context, or creating onnxruntime's session. Private
memory leaves out mapped files, which processes share and the kernel can drop.
"""

import argparse
import importlib.metadata
import sys
from pathlib import Path

from models.bench.probe import measure_startup
from models.bench.table import cpu_name, milliseconds, print_header, print_row, side_by_side
from models.bench.zoo import add_options, compile_and_check, measure_each, provide_models

ENGINES = ["onnx2so", "onnxruntime"]


def measure(folder: Path, library: Path, threads: int) -> None:
    compile_seconds = compile_and_check(folder, library)
    ours, theirs = both = [measure_startup(name, folder, library, threads) for name in ENGINES]
    print_row(
        folder.name,
        f"{compile_seconds:.1f}",
        f"{library.stat().st_size / 1e6:.1f}",
        side_by_side(milliseconds(engine.load_seconds) for engine in both),
        f"{theirs.load_seconds / ours.load_seconds:.0f}x",
        side_by_side(milliseconds(engine.first_run_seconds) for engine in both),
        side_by_side(f"{engine.peak_private_bytes / 1e6:.1f}" for engine in both),
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench startup", description=__doc__)
    add_options(parser)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    folders = provide_models(args)

    print(f"{cpu_name()}; onnxruntime {importlib.metadata.version('onnxruntime')}")
    print(f"{side_by_side(ENGINES)}; threads: {args.threads}\n")
    starting = ["Loading (ms)", "Loads faster by", "First run (ms)", "Peak private memory (MB)"]
    print_header("Model", "Compiling (s)", "Library (MB)", *starting)
    return measure_each(folders, lambda folder, library: measure(folder, library, args.threads))


if __name__ == "__main__":
    sys.exit(main())
