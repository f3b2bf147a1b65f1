"""Pack models of the zoo for a machine that has a GPU, but no network and no compiler.

Large weights are replaced by noise that repeats, which compresses to little. Without names, it
takes all the float models. There, with Python 3.11 and NumPy:

    tar xf onnx2so-gpu.tar.xz && cd onnx2so-gpu && python3 -m models.gpu.trial
"""

import argparse
import json
import lzma
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from models.bench.zoo import DEV, add_options, provide_models
from models.data_sets import data_sets, read_tensors
from models.gpu import seeded
from models.gpu.packed import TOLERANCES, samples_of

ROOT = DEV.parent
# A smaller tensor travels as it is.
FEWEST_SEEDED = 8192


def replace_weights(model: onnx.ModelProto) -> None:
    """Puts noise of the same spread into the large matrices."""
    for number, tensor in enumerate(model.graph.initializer):
        count = int(np.prod(tensor.dims))
        if tensor.data_type != tensor.FLOAT or len(tensor.dims) < 2 or count < FEWEST_SEEDED:
            continue
        deviation = float(numpy_helper.to_array(tensor).std())
        tensor.ClearField("float_data")
        tensor.raw_data = seeded.repeating_noise(
            tensor.dims, deviation, number * seeded.PERIOD
        ).tobytes()


def record(model: onnx.ModelProto, folder: Path) -> tuple[list[Any], dict[str, Any]]:
    """What onnxruntime gives for each data set, with noise for the large inputs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    sets, arrays = [], {}
    for number, data_set in enumerate(data_sets(folder)):
        feed, first = read_tensors(data_set, "input"), 0
        recipes: list[Any] = []
        for k, (name, value) in enumerate(feed.items()):
            if value.dtype == np.float32 and value.size >= FEWEST_SEEDED:
                recipes.append((value.shape, float(value.std()), first))
                feed[name] = seeded.noise(*recipes[-1])
                first += value.size
            else:
                recipes.append(None)
                arrays[f"input_{number}_{k}"] = value
        outputs = session.run(None, feed)
        sets.append({"inputs": recipes, "outputs": [output.shape for output in outputs]})
        arrays |= {f"output_{number}_{k}": samples_of(output) for k, output in enumerate(outputs)}
    return sets, arrays


def pack_model(folder: Path, file: Path, gpus: str, precision: str) -> None:
    model = onnx.load(folder / "model.onnx")
    replace_weights(model)
    sets, arrays = record(model, folder)
    arrays["about"] = np.array(json.dumps({"precision": precision, "sets": sets}))
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch, "model.onnx"), Path(scratch, "model.so")
        onnx.save(model, source)
        flags = ["--target=cuda", f"--gpu={gpus}", f"--precision={precision}", "--cpu=portable"]
        command = [str(ROOT / "build/bin/onnx2so"), str(source), "-o", str(library), *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        arrays["library"] = np.frombuffer(lzma.compress(library.read_bytes(), preset=1), np.uint8)
    np.savez(file, **arrays)


def zoo_models() -> dict[str, bool]:
    """Whether each is a float model. PyTorch has no counterpart to the others."""
    rows = map(str.split, subprocess.check_output([DEV, "zoo", "--list"], text=True).splitlines())
    return {name: origin != "quantised" for name, origin, *_ in rows}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev gpu-pack", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add_options(parser, ())
    parser.add_argument("--gpu", default="sm_90")
    parser.add_argument("--precision", choices=TOLERANCES, default="f32")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist/onnx2so-gpu.tar.xz")
    args = parser.parse_args()
    args.models = args.models or [name for name, is_float in zoo_models().items() if is_float]
    folders = provide_models(args)
    args.output.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(args.output, "w:xz") as archive:
        for pattern in ["models/__init__.py", "models/gpu/*.py", "models/zoo/*.py"]:
            for source in sorted(ROOT.glob(pattern)):
                archive.add(source, f"onnx2so-gpu/{source.relative_to(ROOT)}")
        for folder in folders:
            file = Path(scratch) / f"{folder.name}.npz"
            pack_model(folder, file, args.gpu, args.precision)
            archive.add(file, f"onnx2so-gpu/packed/{file.name}")
            print(f"packed {folder.name}", flush=True)
    print(f"wrote {args.output} ({args.output.stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
