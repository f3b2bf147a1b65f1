"""Runs the examples of a page of the manual in order, in one folder, as a reader would.

The words after a block's opening fence say what becomes of it:

    sh, python       it must run; a `text` block that follows is what it prints
    console          each line after `$ ` must run, and print the lines beneath it
    LANGUAGE FILE    it is saved under that name
    sh download      it needs the network, so only `./dev package --check` runs it
    sh checkout      it drives ./dev, as CI and `./dev package --check` themselves do
    anything else    a listing, which a test of test_pages.py must check
"""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.end_to_end.support import DEMO, ROOT

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md"))]
# Times, rates, sizes and errors vary with the machine.
MEASURE = r"[\d.]+ (?:[num]?s|[kMG]?B|GFLOP/s|GB/s)\b|\d[\d.]*e-\d+"


class Block(NamedTuple):
    info: list[str]
    text: str


def blocks_of(page):
    found = re.findall(r"^```(.*?)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [Block(info.split(), text) for info, text in found]


def listings(page, *info):
    return [block.text for block in blocks_of(page) if block.info == list(info)]


def plain(text):
    """Without what varies from run to run, and with four decimals at most."""
    text = re.sub(r"(\.\d{4})\d+", r"\1", re.sub(MEASURE, "#", text))
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def expect_to_show(shown, printed):
    """A line of `...` stands for any lines, and `...` within one for any text. More may follow."""
    patterns = [
        r"(?:.*\n)*?" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + r"\n"
        for line in plain(shown)
    ]
    assert re.match("".join(patterns), "\n".join(plain(printed)) + "\n"), f"{shown}---\n{printed}"


def run(words, environment):
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(words, env=environment, text=True, **merged)
    assert done.returncode == 0, f"{words[-1]}\n{done.stdout}"
    return done.stdout


def follow(page, environment, *, downloads):
    """`environment` has `onnx2so`, `python` and `pip` on its PATH, and the headers under PREFIX."""
    shutil.copytree(DEMO, ".", dirs_exist_ok=True)
    shutil.copy("digits.onnx", "model.onnx")
    printed = None
    for info, text in blocks_of(page):
        if info == ["sh"] or (info == ["sh", "download"] and downloads):
            printed = run(["bash", "-ec", text], environment)
        elif info == ["python"]:
            printed = run(["python", "-c", text], environment)
        elif info == ["text"]:
            expect_to_show(text, printed)
        elif info == ["console"]:
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, _, shown = step.partition("\n")
                expect_to_show(shown, run(["bash", "-ec", command], environment))
        elif len(info) == 2 and "." in info[1]:
            Path(info[1]).write_text(text)
