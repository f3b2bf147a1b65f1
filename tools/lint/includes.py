"""Keeps each folder to the dependencies that docs/architecture.md allows it."""

import re
from pathlib import Path

LLVM = ("llvm/", "llvm-c/", "lld/")
ONNX = ("onnx/", "google/protobuf/")
FOLDERS = (
    "ir/",
    "frontend/",
    "optimizer/",
    "codegen/",
    "runtime/",
    "driver/",
    "provider/",
    "python/",
)

# What a folder may include besides its own headers. Headers under none of RESTRICTED, such as
# the standard library's, fmt's and those of support/, are open to all.
ALLOWED: dict[str, tuple[str, ...]] = {
    "support": (),
    "ir": (),
    "frontend": ("ir/", *ONNX),
    "optimizer": ("ir/",),
    "codegen": ("ir/", "runtime/", *LLVM),
    "runtime": (),
    "driver": (
        "ir/",
        "frontend/",
        "optimizer/",
        "codegen/",
        "runtime/onnx2so.h",
        "runtime/thread_count.h",
        "boost/",
    ),
    "provider": ("driver/", "ir/", "codegen/llvm/digest.h", *ONNX),
    "python": ("driver/", "runtime/onnx2so.h", "runtime/thread_pool.h", "nanobind/"),
}
RESTRICTED = (*FOLDERS, *LLVM, *ONNX, "tests/", "boost/", "nanobind/", "gtest/", "gmock/", "../")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def findings(file: Path) -> list[str]:
    folder = file.parts[0]
    if folder not in ALLOWED:
        return []
    allowed = (f"{folder}/", *ALLOWED[folder])
    return [
        f"{file}:{number}: error: {folder}/ may not include {match[1]}"
        for number, line in enumerate(file.read_text().splitlines(), start=1)
        if (match := INCLUDE.match(line))
        and match[1].startswith(RESTRICTED)
        and not match[1].startswith(allowed)
    ]


def check(files: list[Path]) -> bool:
    """Prints each forbidden include, and tells whether there was none."""
    found = [finding for file in files for finding in findings(file)]
    for finding in found:
        print(finding)
    return not found
