"""The profile that the command line makes of a library."""

import json
import subprocess
from pathlib import Path
from typing import Any

COMPILER = Path(__file__).parents[2] / "build/bin/onnx2so"


def profile(library: Path, threads: int, *options: str) -> Any:
    """The JSON report of `onnx2so bench --profile`."""
    command = [str(COMPILER), "bench", str(library), "--profile", "--json", f"--threads={threads}"]
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)
