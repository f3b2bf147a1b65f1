"""Check the packed libraries' values, run them under compute-sanitizer, and time them.

Values need only NumPy and the NVIDIA driver. The sanitizer is the CUDA Toolkit's. Times need
PyTorch, torchvision and transformers. It prints a Markdown table, and fails if any step does.
"""

import argparse
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

from models.gpu.packed import Packed

PACKED = Path(__file__).parents[2] / "packed"
SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
# The second also replays CUDA graphs, as a library does.
COMPILE_MODES = ["default", "reduce-overhead"]
TITLES = {
    "values": ["Error"],
    "sanitizer": ["Sanitizer"],
    "times": ["onnx2so, ms", "Eager, ms", "torch.compile, ms", "Speed-up"],
}


def values(name: str, packed: Packed, library: Path) -> list[str]:
    return [f"{packed.check(library):.1e}"]


def sanitizer(name: str, packed: Packed, library: Path) -> list[str]:
    for tool in SANITIZERS:
        command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", sys.executable]
        again = ["-m", "models.gpu.trial", name, "--steps=values", f"--folder={library.parent}"]
        done = subprocess.run(command + again, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"{tool} failed:\n{done.stdout[:4000]}{done.stderr[:4000]}")
    return ["clean"]


def times(name: str, packed: Packed, library: Path, device: str = "cuda") -> list[str]:
    from models.gpu import race

    ours, precision = race.time_library(packed, library, device), packed.about["precision"]
    eager = race.time_pytorch(name, precision, device, None)
    compiled = min(race.time_pytorch(name, precision, device, mode) for mode in COMPILE_MODES)
    figures = [f"{seconds * 1e3:.3f}" for seconds in (ours, eager, compiled)]
    return [*figures, f"{min(eager, compiled) / ours:.2f}"]


STEPS: dict[str, Callable[[str, Packed, Path], list[str]]] = {
    "values": values,
    "sanitizer": sanitizer,
    "times": times,
}


def try_model(name: str, steps: list[str], folder: Path) -> list[str]:
    packed, library = Packed(PACKED / f"{name}.npz"), folder / f"{name}.so"
    is_ours = not library.exists()
    if is_ours:
        packed.unpack(library)
    cells = [name, packed.about["precision"]]
    for step in steps:
        try:
            cells += STEPS[step](name, packed, library)
        except Exception:  # The other steps and models are still worth the trip.
            traceback.print_exc()
            cells += ["FAILED"] * len(TITLES[step])
    if is_ours:
        library.unlink()
    return cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [file.stem for file in sorted(PACKED.glob("*.npz"))]
    parser.add_argument("names", metavar="MODEL", nargs="*", default=everything)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--folder", type=Path, help="where libraries are unpacked, or already lie")
    args = parser.parse_args()
    titles = ["Model", "Precision", *(title for step in args.steps for title in TITLES[step])]
    print("|", " | ".join(titles), "|\n|" + "---|" * len(titles))
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names:
            cells = try_model(name, args.steps, args.folder or Path(scratch))
            print("|", " | ".join(cells), "|", flush=True)
            has_failed |= "FAILED" in cells
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
