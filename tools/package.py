"""Builds all that a release publishes. `./dev package` runs this with the portable toolchain.

A build from source gives one wheel that holds everything, so that `pip install git+URL` needs no
published package. A release divides that wheel in two.
"""

import email
import email.policy
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build-portable"
PLATFORM = f"manylinux_2_28_{platform.machine()}"
RUNTIME_SUMMARY = "Loads and runs the libraries that onnx2so compiles"


def run_module(*words: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *words], check=True)


def split_off_runtime(compiler: Path, runtime: Path, version: str) -> None:
    """Moves the package `onnx2so` out of one unpacked wheel, and makes another of it."""
    compiler_info = compiler / f"onnx2so-{version}.dist-info"
    runtime_info = runtime / f"onnx2so_runtime-{version}.dist-info"
    shutil.copytree(compiler_info, runtime_info, ignore=shutil.ignore_patterns("entry_points.txt"))
    (compiler / "onnx2so").rename(runtime / "onnx2so")

    policy = email.policy.EmailPolicy(utf8=True, max_line_length=0)
    metadata = email.message_from_string((compiler_info / "METADATA").read_text(), policy=policy)
    required = [line for line in metadata.get_all("Requires-Dist", []) if "extra ==" not in line]
    metadata["Requires-Dist"] = f"onnx2so-runtime=={version}"
    (compiler_info / "METADATA").write_text(metadata.as_string())

    metadata.replace_header("Name", "onnx2so-runtime")
    metadata.replace_header("Summary", RUNTIME_SUMMARY)
    metadata.set_payload(f"{RUNTIME_SUMMARY}. To compile models too, install `onnx2so`.\n")
    del metadata["Provides-Extra"], metadata["Requires-Dist"]
    for line in required:
        metadata["Requires-Dist"] = line
    (runtime_info / "METADATA").write_text(metadata.as_string())


def write_wheels(whole: Path, version: str, scratch: Path, dist: Path) -> None:
    """auditwheel tags them, and fails if one asks more of the system than the tag allows."""
    run_module("wheel", "unpack", whole, "--dest", scratch)
    compiler, runtime = scratch / f"onnx2so-{version}", scratch / "runtime"
    split_off_runtime(compiler, runtime, version)
    whole.unlink()
    for folder in (compiler, runtime):
        run_module("wheel", "pack", folder, "--dest-dir", scratch)
    for wheel in scratch.glob("*.whl"):
        run_module("auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "-w", dist, wheel)


def write_tarball(name: str, scratch: Path, dist: Path) -> None:
    for component in ("tool", "development"):
        where = ["--prefix", str(scratch / name), "--component", component]
        command = ["cmake", "--install", str(BUILD), "--strip", *where]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with tarfile.open(dist / f"{name}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(scratch / name, name, filter=owned_by_root)


def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


def main(dist: Path) -> None:
    shutil.rmtree(dist, ignore_errors=True)
    run_module("build", "--sdist", "--outdir", dist, ROOT)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        settings = [f"-Cbuild-dir={BUILD}", "-Ccmake.define.ONNX2SO_WERROR=ON"]
        run_module("build", "--wheel", "--outdir", scratch, *settings, ROOT)
        (whole,) = scratch.glob("*.whl")
        version = whole.name.split("-")[1]
        write_wheels(whole, version, scratch, dist)
        write_tarball(f"onnx2so-{version}-linux-{platform.machine()}", scratch, dist)
    for file in sorted(dist.iterdir()):
        print(f"{file.stat().st_size / 1e6:6.1f} MB  {file}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
