"""Check the given files, or all of the project's. Every finding is an error."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tools.lint import includes, tidy

ROOT = Path(__file__).resolve().parents[2]


def project_files(paths: list[Path]) -> list[Path]:
    """The files at or under `paths` that git tracks or would track, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    listing = subprocess.check_output([*command, *paths], cwd=ROOT, text=True)
    return sorted({Path(name) for name in listing.split("\0") if (ROOT / name).is_file()})


def passes(command: list[str], files: list[Path]) -> bool:
    return not files or subprocess.run([*command, *files], check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="*", help="a file or a folder")
    parser.add_argument("--fix", action="store_true", help="format the files first")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    args = parser.parse_args()
    files = project_files([path.resolve() for path in args.paths])
    if not files:
        parser.error("none of the project's files is there")
    os.chdir(ROOT)

    cpp = [file for file in files if file.suffix in (".c", ".cpp", ".h", ".hpp")]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if file.parts[0] != "tests"]
    ruff = [sys.executable, "-m", "ruff", "--quiet"]
    if args.fix:
        passes(["clang-format-22", "-i"], cpp)
        passes([*ruff, "check", "--fix-only"], python)
        passes([*ruff, "format"], python)

    results = {
        "clang-format": passes(["clang-format-22", "--dry-run", "--Werror"], cpp),
        "includes": includes.check(cpp),
        "ruff format": passes([*ruff, "format", "--diff"], python),
        "ruff": passes([*ruff, "check"], python),
        "mypy": passes([sys.executable, "-m", "mypy", "--no-error-summary"], typed),
        "clang-tidy": args.quick or tidy.check(cpp),
    }
    failed = [name for name, passed in results.items() if not passed]
    print(
        f"lint: failed {', '.join(failed)}" if failed else f"lint: {len(cpp + python)} files clean"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
