"""Libraries on other CPUs and on the other architecture, under qemu-user."""

import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from models.data_sets import data_sets, read_tensors
from tests.end_to_end.support import EXPORTS, ROOT, cli, oracle, parse_model, report

HERE = Path(__file__).parent

# All that a library may take from glibc. The newest, roundeven, came with 2.25.
MATH = """acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp exp2 floor fma fmax fmin fmod
  ldexp log log2 nearbyint pow rint round roundeven sin sincos sinh sqrt tan tanh trunc"""
SYSTEM = """clock_gettime close free getauxval getpid madvise memcpy memmove memset mmap munmap open
  posix_memalign pthread_create pthread_join pthread_sigmask read sched_yield sigfillset syscall"""
OLD_FUNCTIONS = {*SYSTEM.split(), *MATH.split(), *(f"{name}f" for name in MATH.split())}


def prepare(arch, model, *flags, header=ROOT / "runtime"):
    """Compiles an export, or the model in a folder, and leaves a program that runs it."""
    compiled = cli(EXPORTS / model / "model.onnx", "--arch", arch, *flags)
    build = ["clang-22", f"--target={arch}-linux-gnu", "-fuse-ld=lld", "-I", header]
    subprocess.run([*build, HERE / "run_raw.c", "-o", "run_raw"], check=True)
    for k, value in enumerate(feed_of(model).values()):
        np.array(value.shape, np.int64).tofile(f"input_{k}.shape")
        value.tofile(f"input_{k}.data")
    return compiled


def emulate(arch, cpu):
    root = [] if arch == platform.machine() else ["-L", f"/usr/{arch}-linux-gnu"]
    command = [f"qemu-{arch}", *root, "-cpu", cpu, "./run_raw", "./model.so"]
    return subprocess.run(command, capture_output=True, text=True)


def run_on(arch, cpu, model, *flags, **options):
    prepare(arch, model, *flags, **options)
    return emulate(arch, cpu)


def feed_of(model):
    return read_tensors(data_sets(EXPORTS / model)[0], "input")


def expect_right_outputs(done, model):
    assert done.returncode == 0, done.stderr
    for k, wanted in enumerate(oracle(EXPORTS / model / "model.onnx").run(None, feed_of(model))):
        found = np.fromfile(f"output_{k}.data", wanted.dtype).reshape(wanted.shape)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("arch", "cpu", "model", "chosen"),
    [
        ("x86_64", "qemu64", "cnn_legacy", "x86_64"),
        ("x86_64", "SandyBridge", "bert_legacy", "x86_64"),
        ("x86_64", "Haswell", "cnn_legacy", "x86_64_v3"),
        ("aarch64", "neoverse-n1", "bert_legacy", "neoverse_n1"),
    ],
)
def test_a_portable_library_runs_the_best_code_that_the_cpu_has(arch, cpu, model, chosen):
    done = run_on(arch, cpu, model, "--cpu", "portable")
    expect_right_outputs(done, model)
    assert re.fullmatch(rf"[a-z]+_\d+_{chosen}\n", done.stdout)


@pytest.mark.parametrize(
    ("arch", "cpu", "built_for", "lacking"),
    [
        ("x86_64", "Haswell", "x86-64-v4", "avx512f"),
        ("x86_64", "Nehalem", "znver4,x86-64-v3", "'x86-64-v3' and needs avx"),
        ("x86_64", "Haswell,-fma", "znver3", "fma"),
    ],
)
def test_a_cpu_that_lacks_the_instructions_gets_an_error(arch, cpu, built_for, lacking):
    done = run_on(arch, cpu, "lstm", "--cpu", built_for)
    assert done.returncode == 1
    assert f"{lacking}, which this machine lacks" in done.stderr


@pytest.mark.parametrize(
    ("arch", "cpu", "built_for"),
    [("x86_64", "Haswell", "znver3"), ("aarch64", "cortex-a53", "neoverse-n1")],
)
def test_a_library_needs_no_instruction_that_it_does_not_use(arch, cpu, built_for):
    expect_right_outputs(run_on(arch, cpu, "lstm", "--cpu", built_for), "lstm")


def test_bfloat16_is_multiplied_by_bfmmla():
    folder, random = Path("dense").absolute(), np.random.default_rng(0)
    (folder / "test_data_set_0").mkdir(parents=True)
    # bfloat16 holds these, so nothing is rounded.
    x, w = (random.integers(-99, 99, shape).astype("f") / 64 for shape in [(13, 72), (72, 100)])
    model = parse_model("g (float[n, 72] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, folder / "model.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(x, "x"), folder / "test_data_set_0/input_0.pb")
    flags = ["--cpu=neoverse-v1", "--precision=bf16"]
    assert "bfmmla" in cli(folder / "model.onnx", "--arch=aarch64", *flags, "--emit=asm").stdout
    expect_right_outputs(run_on("aarch64", "max", folder, *flags), folder)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A folder with a model, in which the passes' choices depend on the CPU, and its inputs."""
    folder, random = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    model = parse_model("""g (float[1, 32, 12, 12] x, uint8[n, 64] a) => (y, sums, rounded) {
      y = Conv<pads = [1, 1, 1, 1]>(x, w)  sums = MatMulInteger(a, b)  rounded = Round(x) }""")
    weights = {
        "w": random.normal(0, 0.02, (32, 32, 3, 3)).astype("f"),
        # On signed weights onnxruntime's sums may saturate.
        "b": random.integers(0, 256, (64, 48), "u1"),
    }
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    onnx.save(model, folder / "model.onnx")
    feed = {
        "x": random.normal(size=(1, 32, 12, 12)).astype("f"),
        "a": random.integers(0, 256, (7, 64), "u1"),
    }
    (folder / "test_data_set_0").mkdir()
    for k, (name, value) in enumerate(feed.items()):
        tensor = onnx.numpy_helper.from_array(value, name)
        onnx.save_tensor(tensor, folder / f"test_data_set_0/input_{k}.pb")
    return folder


OTHER_MACHINES = {
    "x86_64": ["qemu64", "core2duo", "Nehalem", "SandyBridge", "Opteron_G5", "Haswell", "EPYC"],
    "aarch64": ["cortex-a53", "cortex-a72", "neoverse-n1"],
}


def test_the_default_library_runs_on_every_level_and_says_so(mixed):
    arch = platform.machine()
    assert "It runs on any CPU of the architecture," in prepare(arch, mixed).stdout
    for cpu in OTHER_MACHINES[arch]:
        done = emulate(arch, cpu)
        expect_right_outputs(done, mixed)
        assert done.stdout.endswith("_x86_64\n") == (cpu in OTHER_MACHINES["x86_64"][:5])


def test_the_default_library_begins_with_the_code_and_weights_of_native(mixed):
    def build(*flags):
        cli(mixed / "model.onnx", *flags)
        symbols = subprocess.check_output(["nm", "--print-size", "model.so"], text=True)
        sizes = {name: size for size, name in re.findall(r" (\w+) \w (\w+)$", symbols, re.M)}
        names = [kernel["name"] for kernel in report("inspect", "model.so")["kernels"]]
        return [(name, sizes[name]) for name in [*names, "onnx2so_weights"]]

    assert build() == build("--cpu", "native")
    assert "," not in report("inspect", "model.so")["build"]["cpu"]


@pytest.mark.parametrize(
    ("arch", "cpus", "machine", "chosen"),
    [
        ("x86_64", "sapphirerapids,cascadelake,x86-64", "Nehalem", "x86_64"),
        ("x86_64", "sapphirerapids,cascadelake,x86-64-v3", "Haswell", "x86_64_v3"),
        ("aarch64", "neoverse-v1,neoverse-n1,generic", "cortex-a53", "generic"),
        ("aarch64", "neoverse-v1,neoverse-n1,generic", "neoverse-n1", "neoverse_n1"),
        ("aarch64", "neoverse-v1,neoverse-n1,generic", "max", "neoverse_v1"),
    ],
)
def test_each_cpu_of_a_list_runs_its_own_code(mixed, arch, cpus, machine, chosen):
    done = run_on(arch, machine, mixed, "--cpu", cpus)
    expect_right_outputs(done, mixed)
    assert done.stdout.endswith(f"_{chosen}\n")


@pytest.mark.parametrize(
    ("arch", "cpu", "instruction"),
    [
        ("x86_64", "cascadelake", "vpdpbusd"),
        ("x86_64", "znver4", "vpdpwssd"),
        ("aarch64", "neoverse-n1", "sdot"),
        ("aarch64", "neoverse-v1", "smmla"),
    ],
)
def test_a_row_of_the_table_reaches_the_assembly(arch, cpu, instruction):
    """Filters less their zero point take more than a byte, so they are multiplied in 16 bits."""
    zeros = ", zero, offset" if instruction == "vpdpwssd" else ""
    model = parse_model(f"g (uint8[1, 64, n] a) => (y) {{ y = ConvInteger(a, b{zeros}) }}")
    weights = {
        "b": np.random.default_rng(0).integers(-128, 128, (48, 64, 1), "i1"),
        "zero": np.uint8(3),
        "offset": np.int8(9),
    }
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    onnx.save(model, "model.onnx")
    cli("model.onnx", "--arch", arch, "--cpu", cpu, "--emit", "asm", "-o", "kernels.s")
    assert instruction in Path("kernels.s").read_text()


def test_a_portable_library_has_code_for_vnni_that_older_cpus_do_not_need(mixed):
    expect_right_outputs(run_on("x86_64", "Haswell", mixed, "--cpu", "portable"), mixed)
    library = Path("model.so").read_bytes()
    assert b"vpdpbusd tile" in library
    assert b"pmaddubsw where it is exact" in library


def test_dot_products_are_required_where_they_are_used(mixed):
    done = run_on("aarch64", "cortex-a53", mixed, "--cpu", "neoverse-n1")
    assert "needs dotprod, which this machine lacks" in done.stderr
    expect_right_outputs(emulate("aarch64", "neoverse-n1"), mixed)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs the GNU assembler for x86")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "znver3", "alderlake", "znver4", "sapphirerapids"])
def test_another_assembler_finds_no_instruction_beyond_the_required_features(mixed, cpu):
    printed = cli(mixed / "model.onnx", "--cpu", cpu).stdout
    features = re.findall(r"any CPU that has (.*), with code", printed)[-1].split(", ")
    assert not {"sse4a", "avx512bitalg", "avx512vpopcntdq", "avx512fp16"} & set(features)
    spelt = [
        re.sub(r"(avx|avx512|amx)-?(vnni|vbmi2|bf16|fp16|tile|int8)$", r"\1_\2", name)
        for name in features
    ]
    cli(mixed / "model.onnx", "--cpu", cpu, "--emit", "asm", "-o", "kernels.s")
    subprocess.run(["as", "-march=" + "+".join(["generic64", *spelt]), "kernels.s"], check=True)


def test_a_portable_library_has_one_copy_of_the_weights_and_can_be_verified():
    def weights_of(*flags):
        cli(EXPORTS / "bert_legacy/model.onnx", *flags)
        symbols = subprocess.check_output(["nm", "--print-size", "model.so"], text=True)
        return re.search(r"(\w+) \w onnx2so_weights$", symbols, re.MULTILINE)[1]

    assert weights_of() == weights_of("--cpu", "portable")
    assert "," in report("inspect", "model.so")["build"]["cpu"]
    report("verify", EXPORTS / "bert_legacy/model.onnx", "model.so")


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_library_asks_glibc_only_for_old_functions_and_for_no_version(arch):
    cli(EXPORTS / "llama/model.onnx", "--arch", arch, "--cpu", "portable")
    needed = subprocess.check_output(["readelf", "--wide", "--dyn-syms", "model.so"], text=True)
    assert "pthread_create" in needed
    assert set(re.findall(r" UND (\S+)", needed)) <= OLD_FUNCTIONS
