"""One table of options serves the command line, Python and the build record."""

from types import MappingProxyType

import numpy as np
import pytest

import onnx2so
from onnx2so import _compiler, _options
from tests.end_to_end.support import cli, report, write_model

MODEL = """g (float[n, m] x, float[] other, float[2] bound, float[m] h, float[2] w)
    => (float[] y, float[] z, float[m] next) <float[2] w = {1, 2}> {
  y = Neg(x)  s = Add(bound, w)  z = Mul(other, s)  next = Abs(h)
}"""


def test_python_and_the_command_line_make_the_same_library():
    flags = """--name q --target llvm --precision f32 -O2 --cpu portable --disable-pass FoldConstant
        --dim n=1..9 --dim m=3 --rank other=1 --bind bound=1,2 --feed w --outputs y,z,next
        --state next=h --last-position y=0 --independent-dims"""
    cli(write_model("model.onnx", MODEL), "-o", "first.so", *flags.split())
    second = onnx2so.compile(
        "model.onnx",
        "second.so",
        name="q",
        opt_level=np.int64(2),
        cpu="portable",
        disable_pass=("FoldConstant",),
        dims=MappingProxyType({"n": (1, 9), "m": np.int32(3)}),
        ranks={"other": 1},
        bind={"bound": [1, 2]},
        feed="w",
        outputs=["y", "z", "next"],
        state={"next": "h"},
        last_position={"y": 0},
        independent_dims=True,
        arch=None,
    )
    assert second.read_bytes() == second.with_name("first.so").read_bytes()
    build = report("inspect", second)["build"]
    assert (build["disabled_passes"], build["dims"]) == (
        ["FoldConstant"],
        {"n": [1, 9], "m": [3, 3]},
    )


def test_the_types_have_each_keyword():
    keywords = {keyword: imports for keyword, _, imports in _compiler.OPTIONS}
    assert set(keywords) == set(_options.CompileOptions.__annotations__)
    assert set(filter(keywords.get, keywords)) == set(_options.ImportOptions.__annotations__)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (TypeError, "unexpected keyword argument 'dim'", {"dim": {"n": 1}}),
        (ValueError, "ranks cannot be", {"ranks": {"other": "one"}}),
        (ValueError, "dims cannot be", {"dims": {"n": (1, 2, 3)}}),
        (ValueError, "dims cannot be", {"dims": {"n": 1.5}}),
        (ValueError, "opt_level cannot be", {"opt_level": 2**32 + 1}),
        (ValueError, "not a pass that can be disabled", {"disable_pass": "Fold"}),
    ],
)
def test_a_value_that_does_not_fit_is_refused(error, message, options):
    with pytest.raises(error, match=message):
        onnx2so.compile(write_model("model.onnx", MODEL), "model.so", **options)
