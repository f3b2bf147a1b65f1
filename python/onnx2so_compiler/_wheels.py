"""Finding what NVIDIA's wheels have installed, which is off the loader's path."""

import importlib.util
from pathlib import Path

# Within the namespace package `nvidia`: in the wheels for CUDA 13, and in those for CUDA 12.
NVRTC = ["cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12"]


def nvrtc() -> Path | None:
    """The library of the NVRTC wheel, which `onnx2so[cuda]` brings, if it is installed."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    places = (Path(folder, library) for library in NVRTC for folder in folders)
    return next((place for place in places if place.is_file()), None)
