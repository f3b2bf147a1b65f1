"""What the tests of schedules share: small models, and a check of their plans and values."""

import numpy as np
import onnx
from numpy.testing import assert_allclose

import onnx2so
from tests.end_to_end.support import oracle, parse_model, report

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="f"):
    return RANDOM.normal(size=shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def model_of(graph, opset=21, **constants):
    model = parse_model(graph, opset)
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def check(model, plan, *feeds, tolerance=2e-5):
    """Some kernel's plan has these words. Gives the kernels."""
    library = onnx2so.compile(model, "model.so", cpu="native")
    kernels = report("inspect", library)["kernels"]
    assert any(plan in kernel["plan"] for kernel in kernels), [k["plan"] for k in kernels]
    ours, theirs = onnx2so.load(library), oracle(model.SerializeToString())
    for feed in feeds:
        for found, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            limit = tolerance * peak if wanted.dtype.kind == "f" else 0
            assert_allclose(found, wanted, rtol=0, atol=limit, strict=True)
    return kernels
