"""What the benchmarks' Markdown tables are made of."""

import math
import os
import platform
import subprocess
from collections.abc import Iterable


def cpu_name() -> str:
    listing = subprocess.check_output(["lscpu"], text=True, env={**os.environ, "LC_ALL": "C"})
    rows = (line.partition(":") for line in listing.splitlines())
    fields = {key.strip(): value.strip() for key, _, value in rows}
    flags = fields.get("Flags", "").split()
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = next((name for flag, name in vectors.items() if flag in flags), platform.machine())
    return f"{fields.get('Model name', 'unknown CPU')} ({widest})"


def milliseconds(seconds: float) -> str:
    """To three digits or more, and without an exponent."""
    return f"{seconds * 1e3:.{max(0, -1 - math.floor(math.log10(seconds)))}f}"


def side_by_side(figures: Iterable[str]) -> str:
    return " / ".join(figures)


def print_header(*titles: str) -> None:
    """The first column is for names, and the others for figures."""
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
