"""Time models of the zoo beside other engines, and print a Markdown table.

Models that are missing are exported first, which installs PyTorch in an environment of its own.
Each is compiled with no options but --precision, and timed only after its outputs have been
checked. The peer dnnl is onnx2so itself with `--offload dnnl`.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import statistics
import sys
from pathlib import Path

from models.bench.profile import profile
from models.bench.race import race
from models.bench.table import cpu_name, milliseconds, print_header, print_row, side_by_side
from models.bench.worker import ENGINES
from models.bench.zoo import (
    CALL_ONLY,
    TOLERANCES,
    add_options,
    compile_and_check,
    measure_each,
    provide_models,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    peers = [engine for engine in ENGINES if engine not in ["onnx2so", *TOLERANCES]]
    add_options(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="+", choices=peers, default=["onnxruntime"])
    parser.add_argument("--seconds", type=float, default=8, help="for each race")
    parser.add_argument(
        "--limits", action="store_true", help="add each model's share of the machine's limit"
    )
    parser.add_argument("--precision", choices=TOLERANCES, default="f32", help="for onnx2so")
    parser.add_argument("--errors", action="store_true", help="add each engine's error in norm")
    args = parser.parse_args()
    args.packages = sorted({peer.removesuffix("-default") for peer in args.peers} - {"dnnl"})
    for peer in args.packages:
        if not importlib.util.find_spec(peer):
            parser.error(f"{peer} is not installed; run: .venv/bin/pip install {peer}")
    return args


def measure(folder: Path, library: Path, args: argparse.Namespace) -> list[float]:
    """Prints the model's row, and returns its speed-ups."""
    compile_seconds = compile_and_check(folder, library, precision=args.precision)
    if "dnnl" in args.peers:
        compile_and_check(folder, library.with_stem("dnnl"), offload=["dnnl"])
    engines = ["onnx2so", *args.peers]
    races = [race(engines, folder, library, threads, args.seconds) for threads in args.threads]
    cells = [
        side_by_side(
            milliseconds(r.seconds(engine)) if engine in r.turns else "fails" for r in races
        )
        for engine in engines
    ]
    cells.append(side_by_side(f"{r.speed_up():.2f}x" for r in races))
    if args.errors:
        cells.append(side_by_side(f"{error:.0e}" for error in races[0].errors.values()))
    if args.limits:
        options = [f"--data={folder / 'test_data_set_0'}", "--seconds=1"]
        reports = (profile(library, threads, *options) for threads in args.threads)
        cells.append(side_by_side(f"{report['share_of_limit']:.0%}" for report in reports))
    print_row(folder.name, *cells, f"{compile_seconds:.1f}")
    return [r.speed_up() for r in races if folder.name != CALL_ONLY]


def main() -> int:
    args = parse_arguments()
    folders = provide_models(args)

    versions = ", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in args.packages)
    print(f"{cpu_name()}, {len(os.sched_getaffinity(0))} cores; {versions}")
    print(f"Threads: {side_by_side(map(str, args.threads))}\n")
    times = [f"{engine} (ms)" for engine in ["onnx2so", *args.peers]]
    limits = ["Of its limit"] if args.limits else []
    print_header(
        "Model", *times, "Speed-up", *(["Errors"] if args.errors else []), *limits, "Compiling (s)"
    )
    speed_ups: list[float] = []
    status = measure_each(
        folders, lambda folder, library: speed_ups.extend(measure(folder, library, args))
    )
    if speed_ups:
        mean = statistics.geometric_mean(speed_ups)
        print(f"\nGeometric mean of the speed-ups, without {CALL_ONLY}: {mean:.2f}x")
    return status


if __name__ == "__main__":
    sys.exit(main())
