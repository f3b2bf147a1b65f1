"""Race every precision against the peers at once, and print the tables of docs/performance.md.

A precision whose outputs fail the benchmarks' check on a model gets no figure for that model.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from models.bench.race import Race, race
from models.bench.table import cpu_name, milliseconds, print_header, print_row, side_by_side
from models.bench.zoo import add_options, compile_and_check, measure_each, provide_models

MODELS = """resnet18 resnet50 unet yolov8n mobilenet_v2 mobilenet_v3_small efficientnet_b0
    convnext_tiny vit_b_16 minilm bert_base whisper_tiny_encoder gpt2 smollm2 lstm_tagger gru
    resnet50_int8_qdq minilm_int8_dynamic smollm2_int4"""
THREADS = (1, 2)
PEERS = {
    "in float32": ("onnxruntime", "openvino"),
    "as they ship": ("onnxruntime", "openvino-default"),
}


class Contest(NamedTuple):
    title: str
    engine: str
    peers: str


FLOAT_CONTESTS = [
    Contest("float32", "onnx2so", "in float32"),
    Contest("float32", "onnx2so", "as they ship"),
    Contest("tf32", "tf32", "in float32"),
    Contest("tf32", "tf32", "as they ship"),
    Contest("bf16", "bf16", "as they ship"),
]
QUANTISED_CONTEST = Contest("quantised", "onnx2so", "as they ship")

# Of each contest, for each model.
Results = dict[Contest, dict[str, list[Race]]]


def contests_of(folder: Path) -> list[Contest]:
    origin = json.loads((folder / "meta.json").read_text()).get("origin", "")
    return [QUANTISED_CONTEST] if origin.startswith("quantised") else FLOAT_CONTESTS


def measure(folder: Path, library: Path, seconds: float, results: Results) -> None:
    """Prints the model's row."""
    contests = contests_of(folder)
    compile_and_check(folder, library)
    ours = {"onnx2so"}
    for precision in {contest.engine for contest in contests} - ours:
        try:
            compile_and_check(folder, library.with_stem(precision), precision=precision)
            ours.add(precision)
        except RuntimeError as error:
            print(f"{folder.name} in {precision}: {error}", file=sys.stderr)
    engines = sorted(ours.union(*(PEERS[contest.peers] for contest in contests)))
    races = [race(engines, folder, library, threads, seconds) for threads in THREADS]

    cells = [side_by_side(milliseconds(r.seconds("onnx2so")) for r in races)]
    for contest in contests:
        if contest.engine in ours:
            results[contest][folder.name] = races
        figures = speed_ups(contest, results[contest].get(folder.name, []))
        cells.append(side_by_side(f"{figure:.2f}" for figure in figures))
    print_row(folder.name, *cells)


def speed_ups(contest: Contest, races: list[Race]) -> list[float]:
    return [r.speed_up(contest.engine, PEERS[contest.peers]) for r in races]


def print_summary(results: Results) -> None:
    print_header("onnx2so", "Peers", "Models", "Mean", "Worst", "Our error", "Their error")
    for contest, models in results.items():
        figures = [(x, name) for name, races in models.items() for x in speed_ups(contest, races)]
        mean, (least, worst) = statistics.geometric_mean(x for x, _ in figures), min(figures)
        errors = [
            max(races[0].errors.get(engine, 0) for races in models.values() for engine in engines)
            for engines in ([contest.engine], PEERS[contest.peers])
        ]
        cells = f"{mean:.2f}x", f"{least:.2f}x {worst}", *(f"{error:.0e}" for error in errors)
        print_row(contest.title, contest.peers, len(models), *cells)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench overview", description=__doc__)
    add_options(parser, MODELS.split())
    parser.add_argument("--seconds", type=float, default=10, help="for each race")
    args = parser.parse_args()
    folders = provide_models(args)

    print(f"{cpu_name()}. Threads: {side_by_side(map(str, THREADS))}\n")
    results: Results = defaultdict(dict)
    status = 0
    for contests, group in groupby(folders, contests_of):
        print_header("Model", "ms", *(f"{title}, peers {peers}" for title, _, peers in contests))
        status |= measure_each(list(group), partial(measure, seconds=args.seconds, results=results))
        print()
    print_summary({contest: models for contest, models in results.items() if models})
    return status


if __name__ == "__main__":
    sys.exit(main())
