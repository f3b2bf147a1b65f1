"""The manual's examples work as they are written, and its lists and links are current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cuda.support import EMULATED
from tests.end_to_end.support import DEMO, ROOT, cli, parse_model
from tests.manual.examples import PAGES, blocks_of, expect_to_show, follow, listings
from tools import onnxruntime_kernels

# It downloads models, so tests/packaging/routes.py follows it.
NEEDS_THE_HUB = "docs/generating-text.md"
CHECKED_LISTINGS = {
    "docs/architecture.md": ["", "onnx", "ir", "plan", "llvm", "asm"],
    "docs/extending.md": ["cpp excerpt"],
}


@pytest.mark.parametrize("page", [page for page in PAGES if page != NEEDS_THE_HUB])
def test_the_examples(page, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    (prefix / "include").symlink_to(ROOT / "runtime")
    path = [ROOT / "build/bin", Path(sys.executable).parent, os.environ["PATH"]]
    settings = {"PATH": ":".join(map(str, path)), "PREFIX": prefix, "ONNX2SO_CACHE": prefix}
    follow(page, EMULATED | settings, downloads=False)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_goes_unchecked(page):
    run = ["sh", "sh download", "sh checkout", "python", "text", "console"]
    for info, _ in blocks_of(page):
        assert "." in "".join(info) or " ".join(info) in run + CHECKED_LISTINGS.get(page, [])


@pytest.mark.parametrize("printed", ["It is a 3", "first\nIt is a 2", "It is a 2.5", ""])
def test_another_output_is_noticed(printed):
    expect_to_show("It is a 2", "It is  a 2\nmore")
    with pytest.raises(AssertionError):
        expect_to_show("It is a 2", printed)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_commands_of_dev_lead_somewhere(page):
    text = (ROOT / page).read_text()
    for file, anchor in re.findall(r"\]\(([^)# ]*)(?:#([^)]*))?\)", text):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], file
    usage = subprocess.check_output([ROOT / "dev", "help"], text=True)
    for command in {*re.findall(r"\./dev ([a-z-]+)", text)} - {"help"}:
        assert f"\n  {command} " in usage


def test_the_readme_lists_every_page():
    assert all(f"({page}" in (ROOT / "README.md").read_text() for page in PAGES[1:])


@pytest.mark.parametrize("subject", ["operators", "options"])
def test_a_generated_page_is_current(subject):
    generated = subprocess.check_output([ROOT / f"build/tools/list_{subject}"], text=True)
    assert (ROOT / f"docs/{subject}.md").read_text() == generated, "run ./dev pages"


def test_the_list_of_onnxruntimes_kernels_is_current():
    stored = onnxruntime_kernels.FILE.read_text()
    assert stored == onnxruntime_kernels.listing(), "run python -m tools.onnxruntime_kernels"


def test_each_of_onnxruntimes_kernels_is_imported_or_has_a_reason():
    assert "Not written yet" not in (ROOT / "docs/operators.md").read_text()


def test_the_demo():
    cli(DEMO / "digits.onnx")
    command = [sys.executable, "-m", "models.demo", Path("digits.so").absolute()]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert f"That is a {np.load(DEMO / 'held_out.npz')['labels'][0]}," in printed


def test_the_walk_through_shows_what_the_compiler_prints():
    page = "docs/architecture.md"
    model = parse_model(listings(page, "onnx")[0])
    for name, shape in {"w": (64, 32), "bias": (32,)}.items():
        values = np.random.default_rng(0).normal(size=shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, "dense.onnx")
    flags = ["--arch=x86_64", "--cpu=haswell", "--dim=n=12"]
    printed = cli("dense.onnx", *flags, "--print-after=all").stderr
    assert all(listing in printed for listing in listings(page, "ir"))
    (plan,) = listings(page, "plan")
    assert plan.split("  ")[-1].strip().encode() in Path("dense.so").read_bytes()

    def unnumbered(text):
        return " ".join(re.sub(r"%[\w.]+|-?\d+(?=\()|\.\.\.", "", text).split())

    for language in ["llvm", "asm"]:
        emitted = unnumbered(cli("dense.onnx", *flags, "--emit", language).stdout)
        (listing,) = listings(page, language)
        assert [line for line in listing.splitlines() if unnumbered(line) not in emitted] == []


def test_the_examples_of_extensions_compile_or_are_the_code():
    (excerpt,) = listings("docs/extending.md", "cpp", "excerpt")
    assert excerpt in (ROOT / "frontend/operators/activation.cpp").read_text()
    Path("pass.cpp").write_text(*listings("docs/extending.md", "cpp", "pass.cpp"))
    sources = ["pass.cpp", ROOT / "examples/backend/toy.cpp"]
    subprocess.run(["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", *sources], check=True)
