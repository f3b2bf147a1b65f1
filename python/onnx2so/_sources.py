"""Where the model of a library is, for compiling a variant of it."""

import contextlib
import os
import tempfile
import threading
from dataclasses import dataclass
from mmap import ACCESS_READ, mmap
from pathlib import Path

# The compiler gives this attribute to a library that may need variants.
SOURCE_ATTRIBUTE = "user.onnx2so.source"
MOST_KEPT = 4


@dataclass(frozen=True)
class KeptModel:
    """A model that was compiled from memory. Its file has no name, and goes with this object."""

    content: mmap
    data_folder: Path | None

    @staticmethod
    def of(model: bytes, data_folder: Path | None) -> "KeptModel":
        with tempfile.TemporaryFile() as file:
            file.write(model)
            file.flush()
            return KeptModel(mmap(file.fileno(), 0, access=ACCESS_READ), data_folder)


_kept: dict[Path, KeptModel] = {}
_turn = threading.Lock()


def keep(library: Path, model: bytes, data_folder: Path | None) -> None:
    kept = KeptModel.of(model, data_folder)
    with _turn:
        _kept.pop(library.resolve(), None)
        _kept[library.resolve()] = kept
        if len(_kept) > MOST_KEPT:
            del _kept[next(iter(_kept))]


def source_of(library: Path) -> Path | KeptModel:
    """The likeliest place. It may hold another model by now, or none."""
    with contextlib.suppress(OSError):
        noted = Path(os.fsdecode(os.getxattr(library, SOURCE_ATTRIBUTE)))
        if noted.exists():
            return noted
    return _kept.get(library.resolve()) or library.absolute().with_suffix(".onnx")
