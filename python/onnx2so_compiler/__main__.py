"""The command line, whose program is part of the package."""

import os
import sys
from typing import NoReturn

from onnx2so_compiler import COMMAND, _wheels


def main() -> NoReturn:
    if library := _wheels.nvrtc():
        os.environ["ONNX2SO_NVRTC_WHEEL"] = str(library)
    os.execv(COMMAND, ["onnx2so", *sys.argv[1:]])


if __name__ == "__main__":
    main()
