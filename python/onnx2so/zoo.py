"""`onnx2so zoo` on a Dask cluster. Install it with the extra: `pip install 'onnx2so[dask]'`."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx2so._compiler import COMMAND
from onnx2so._errors import Error

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["run"]


def _report(*words: str | Path) -> dict[str, Any]:
    """The JSON that a subcommand prints. It prints none if it could not do its work."""
    done = subprocess.run([COMMAND, *words, "--json"], capture_output=True, text=True, check=False)
    if not done.stdout:
        raise Error(done.stderr.strip() or f"onnx2so ended with status {done.returncode}")
    report: dict[str, Any] = json.loads(done.stdout)
    return report


def _lost(name: str, cause: BaseException) -> dict[str, Any]:
    model = {"name": name, "status": "crashed", "message": f"no worker could convert it: {cause}"}
    return {"report": "zoo", "format_version": 1, "models": [model]}


def run(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    client: "Client",
    *,
    options: Sequence[str] = (),
    baseline: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Converts each model of a folder or a manifest as a task of `client`, and gives the report.

    The workers need onnx2so, and must see `source` and `output` at the same paths. `options` are
    further words for `onnx2so zoo`. A model whose worker is lost is converted again on another.
    """
    source, output = Path(source).absolute(), Path(output).absolute()
    command: list[str | Path] = ["zoo", source, "-o", output, *options]
    names = _report(*command, "--list")["names"]
    tasks = [client.submit(_report, *command, f"--only={name}", pure=False) for name in names]
    with tempfile.TemporaryDirectory() as folder:
        parts = [Path(folder, f"{k}.json") for k in range(len(names))]
        for name, task, part in zip(names, tasks, parts, strict=True):
            cause = task.exception()  # type: ignore[no-untyped-call]
            part.write_text(json.dumps(task.result() if cause is None else _lost(name, cause)))
        comparison = [] if baseline is None else ["--baseline", os.fspath(baseline)]
        return _report("merge", *parts, "-o", output, *comparison)
