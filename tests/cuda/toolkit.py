"""The real CUDA Toolkit, and what it has left in a library."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.cuda.support import REAL

TOOLKIT = Path(
    REAL.get("CUDA_HOME") or Path(shutil.which("ptxas") or "/usr/local/cuda/bin/x").parents[1]
)
PTXAS = TOOLKIT / "bin/ptxas"


def modules_of(library):
    """The PTX of each."""
    return [text.decode() for text in re.findall(rb"\.version \d[^\0]*", library.read_bytes())]


def kernels_of(library):
    """The PTX of each, by name."""
    entries = [text for module in modules_of(library) for text in module.split(".entry ")[1:]]
    return {text.partition("(")[0]: text for text in entries}


def spills_of(library):
    """The bytes that ptxas spills for an H100, by kernel."""
    spills = {}
    for module in modules_of(library):
        source = library.with_suffix(".ptx")
        source.write_text(module)
        command = [PTXAS, "-arch=sm_90", "--verbose", source, "-o", source.with_suffix(".cubin")]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        found = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", log)
        spills |= {name: int(count) for name, count in found}
    return {name: spills[name] for name in kernels_of(library)}
