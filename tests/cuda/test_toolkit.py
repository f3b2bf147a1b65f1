"""What the real toolkit makes of the kernels."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cuda.support import REAL, attention, model_with
from tests.cuda.test_kernels import dense
from tests.cuda.toolkit import check_against_headers, compiled_for, kernels_of, spills_in, spills_of
from tests.end_to_end.support import cli


def layers(element, dtype):
    """A padded convolution in middling tiles, and a matmul in the largest."""
    return model_with(
        f"""g ({element}[1, 56, 56, 64] image, {element}[2048, 512] x)
            => ({element}[1, 56, 56, 128] features, {element}[2048, 2048] y) {{
          planes = Transpose<perm = [0, 3, 1, 2]>(image)
          sums = Conv<pads = [1, 1, 1, 1]>(planes, filters)
          positive = Relu(sums)
          features = Transpose<perm = [0, 2, 3, 1]>(positive)
          y = MatMul(x, weights)
        }}""",
        opset=22,
        filters=np.random.default_rng(0).random((128, 64, 3, 3)).astype(dtype),
        weights=np.random.default_rng(0).random((512, 2048)).astype(dtype),
    )


def compiled(model, *flags):
    """The PTX of each kernel, once ptxas has found that none of them spills."""
    onnx.save(model, "model.onnx")
    cli("model.onnx", "--target=cuda", *flags, env=REAL)
    assert set(spills_of(Path("model.so")).values()) == {0}
    return kernels_of(Path("model.so"))


@pytest.mark.parametrize(
    ("element", "dtype", "precision", "instructions"),
    [
        ("float", "f4", "f32", [r"mma\.sync\.aligned\.m16n8k8\S*tf32", r"ldmatrix"]),
        ("float", "f4", "tf32", [r"mma\.sync\.aligned\.m16n8k8\S*tf32", r"st\.global\.v4"]),
        ("float16", "f2", "f32", [r"mma\.sync\.aligned\.m16n8k16\S*f16", r"ldmatrix"]),
    ],
)
def test_gemms_copy_16_bytes_ahead_and_do_not_spill(element, dtype, precision, instructions):
    kernels = compiled(layers(element, dtype), "--gpu=sm_90", f"--precision={precision}")
    products = [text for name, text in kernels.items() if name.startswith(("matmul", "conv"))]
    assert len(products) == 2
    for text in products:
        assert set(re.findall(r"cp\.async\.c[ag]\S* \[\S*\], \[\S*\], (\d+)", text)) == {"16"}
        for instruction in instructions:
            assert re.search(instruction, text), instruction


@pytest.mark.parametrize("element", ["float", "float16"])
def test_attention_is_one_kernel_that_does_not_spill(element):
    (text,) = compiled(attention(6, 1500, 1500, 64, element), "--gpu=sm_90").values()
    assert re.search(r"cp\.async\.cg\S* \[\S*\], \[\S*\], 16", text)
    assert "mma.sync" in text


HOPPER = {
    "halves": (layers("float16", "f2"), "wgmma.mma_async"),
    "rows that are rounded on their way": (dense(400, 1024, 1024), "wgmma.mma_async"),
    "keys that are rounded on their way": (attention(16, 512, 512, 128), "mma.sync"),
}


@pytest.mark.parametrize("case", HOPPER)
def test_the_kernels_of_sm_90_neither_spill_nor_wait_for_each_wgmma(case):
    model, instruction = HOPPER[case]
    onnx.save(model, "model.onnx")
    cli(
        "model.onnx",
        "--target=cuda",
        "--gpu=sm_90",
        "--precision=f16",
        "--emit=cuda",
        "-o",
        "model.cu",
    )
    ptx, log = compiled_for(90, Path("model.cu").read_text())
    assert instruction in ptx
    assert set(spills_in(log).values()) == {0}
    assert "serialized" not in log


def test_by_default_a_library_has_two_cubins_and_the_ptx_of_the_older():
    graph = "g (float[9, 64] x) => (float[9, 64] y) { y = Softmax(x) }"
    (text,) = compiled(model_with(graph)).values()
    assert "shfl.sync.bfly" in text
    assert "ld.global.v4" in text
    library = Path("model.so").read_bytes()
    assert library.count(b"\x7fELF") == 3
    assert re.findall(rb"\n\.target (\w+)\n", library) == [b"sm_80"]


DECLARATIONS = """
#include <cuda.h>
#include "runtime/cuda/driver.h"
using namespace onnx2so::runtime::cuda;

template <class... Theirs, class... Ours>
constexpr bool alike(CUresult (*)(Theirs...), Result (*)(Ours...)) {
  return ((sizeof(Theirs) == sizeof(Ours) && __is_pointer(Theirs) == __is_pointer(Ours)) && ...);
}
#define TEXT(name) #name
// cuda.h turns the name of an outdated version into that of the present one.
#define COMPARE(name, ...) \\
  static_assert(alike(name, Driver().name) && sizeof #name == sizeof TEXT(name));
ONNX2SO_CUDA_FUNCTIONS(COMPARE)
ONNX2SO_CUDA_EDGE_FUNCTIONS(COMPARE)

static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY && kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kInvalidDevice == CUDA_ERROR_INVALID_DEVICE);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kMostDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kOrdinalOfPointer == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kPreferredCarveOut == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
static_assert(kProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kProgrammaticPort == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
static_assert(kProgrammaticEdge == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
static_assert(kMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kHasCooperativeLaunch == CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
static_assert(kCooperative == CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
static_assert(kClusterShape == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(kUnifiedMemory == CU_MEMORYTYPE_UNIFIED);
static_assert(kMapIntoDevice == CU_MEMHOSTALLOC_DEVICEMAP);

#define SAME(ours, theirs) \\
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours) == sizeof(Theirs));
#define STRUCT(ours, theirs) struct Compare##ours { using Ours = ours; using Theirs = theirs;
STRUCT(Copy2D, CUDA_MEMCPY2D)
SAME(from.memory, srcMemoryType) SAME(from.address, srcDevice) SAME(from.pitch, srcPitch)
SAME(to.memory, dstMemoryType) SAME(to.address, dstDevice) SAME(to.pitch, dstPitch)
SAME(width, WidthInBytes) SAME(height, Height) };
STRUCT(LaunchAttribute, CUlaunchAttribute)
SAME(name, id) SAME(value, value.programmaticStreamSerializationAllowed) };
STRUCT(LaunchConfig, CUlaunchConfig)
SAME(shape.blocks, gridDimX) SAME(shape.threads, blockDimX) SAME(shape.sharedBytes, sharedMemBytes)
SAME(stream, hStream) SAME(attributes, attrs) SAME(attributeCount, numAttrs) };
STRUCT(KernelNode, CUDA_KERNEL_NODE_PARAMS)
SAME(function, func) SAME(shape.blocks, gridDimX) SAME(shape.sharedBytes, sharedMemBytes)
SAME(parameters, kernelParams) SAME(extra, extra) SAME(kernel, kern) SAME(context, ctx) };
STRUCT(Edge, CUgraphEdgeData) SAME(fromPort, from_port) SAME(toPort, to_port) SAME(type, type) };
"""


def test_the_runtime_declares_the_driver_as_its_header_does():
    check_against_headers(DECLARATIONS)
