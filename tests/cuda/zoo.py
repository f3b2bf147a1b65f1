"""Compile models of the zoo with the CUDA Toolkit, and run some of them on the emulated GPU.

A model fails if one of its kernels is on the CPU, was declined by a faster kind, or spills.
"""

import argparse
import os
import sys
import time

import onnx2so
from models.bench.table import print_header, print_row
from models.bench.zoo import add_options, check_outputs, measure_each, provide_models
from models.gpu.pack import zoo_models
from tests.cuda.support import EMULATED, REAL, Gpu
from tests.cuda.toolkit import compiled_for, spills_in
from tests.end_to_end.support import cli, report


def spilling_kernels(model):
    """Those of both default GPUs, in float32 and in float16."""
    for precision in ("f32", "f16"):
        source = cli(model, "--target=cuda", f"--precision={precision}", "--emit=cuda").stdout
        for capability in (80, 90):
            spills = spills_in(compiled_for(capability, source)[1])
            yield from (
                f"{name} ({precision}, {size} bytes)" for name, size in spills.items() if size
            )


def check_compiling(folder, library):
    start = time.perf_counter()
    cli(folder / "model.onnx", "--target=cuda", "-o", library, env=REAL)
    seconds = time.perf_counter() - start
    kernels = report("inspect", library)["kernels"]
    slow = [k["name"] for k in kernels if k["declined"] or k["device"] == "cpu"]
    spilling = list(spilling_kernels(folder / "model.onnx"))
    print_row(folder.name, len(kernels), len(spilling), f"{seconds:.0f}")
    if slow or spilling:
        raise RuntimeError(f"these kernels are slow or spill: {slow + spilling}")


def check_values(folder, library):
    gpu = Gpu()
    onnx2so.compile(folder / "model.onnx", library, target="cuda")
    for gpu.controls.is_reversed in (0, 1):
        check_outputs(folder, library)
    print(f"{folder.name} gives the stored outputs under emulation, in both orders", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    add_options(parser, ())
    parser.add_argument(
        "--emulate", metavar="MODEL", nargs="*", default=["mobilenet_v3_small"], help="run these"
    )
    args = parser.parse_args()
    args.models = args.models or list(zoo_models())
    folders = provide_models(args)
    print_header("Model", "Kernels", "Kernels that spill", "Compile (s)")
    compiling = measure_each(folders, check_compiling)
    os.environ["ONNX2SO_NVRTC"] = EMULATED["ONNX2SO_NVRTC"]
    emulated = [folder for folder in folders if folder.name in args.emulate]
    return measure_each(emulated, check_values) or compiling


if __name__ == "__main__":
    sys.exit(main())
