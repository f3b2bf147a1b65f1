"""Mutation testing of `onnx2so verify`.

A mutant is a model with one weight tensor 1% larger, or one operator swapped for a similar one. If
onnxruntime shows the change on the model's stored inputs, `verify` must tell the mutant from the
original's library, with no options and no data. The library is compiled once, and the mutants take
the place of the model, which is the same disagreement at a fraction of the time.

ONNX2SO_TEST_MUTANTS sets how many of each kind are tried on each model.
"""

import os
import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from models.data_sets import data_sets, read_tensors
from tests.end_to_end.support import COMPILER, EXPORTS, cli, oracle, report

COUNT = int(os.environ.get("ONNX2SO_TEST_MUTANTS", "1"))
CASES = sorted(file.parent for file in EXPORTS.with_name("cases").glob("*/model.onnx"))
NETWORKS = [EXPORTS / name for name in ["bert_legacy", "cnn_legacy", "llama", "lstm"]]
VERIFY = [COMPILER, "verify", "model.onnx", "model.so"]

SWAPS = {
    "Abs": "Relu",
    "Add": "Sub",
    "Cos": "Sin",
    "Div": "Mul",
    "Erf": "Tanh",
    "Exp": "Softplus",
    "GlobalAveragePool": "GlobalMaxPool",
    "Greater": "Less",
    "Less": "Greater",
    "Max": "Min",
    "Mul": "Add",
    "Neg": "Abs",
    "ReduceMax": "ReduceMin",
    "ReduceMean": "ReduceMax",
    "ReduceSum": "ReduceMax",
    "Relu": "LeakyRelu",
    "Sigmoid": "HardSigmoid",
    "Softmax": "LogSoftmax",
    "Sqrt": "Abs",
    "Sub": "Add",
    "Tanh": "Softsign",
}


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def nodes_of(model):
    return [n for g in [*graphs_of(model.graph), *model.functions] for n in g.node]


def weights_of(model):
    tensors = [tensor for graph in graphs_of(model.graph) for tensor in graph.initializer]
    tensors += [a.t for node in nodes_of(model) for a in node.attribute if a.HasField("t")]
    return [tensor for tensor in tensors if numpy_helper.to_array(tensor).dtype.kind == "f"]


def swappable_of(model):
    """A swap may keep a loop from ending, and onnxruntime with it."""
    if any(node.op_type == "Loop" for node in nodes_of(model)):
        return []
    return [node for node in nodes_of(model) if node.op_type in SWAPS]


def enlarge(tensor):
    array = numpy_helper.to_array(tensor)
    with np.errstate(over="ignore"):
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(array * 1.01, array.dtype), tensor.name))
    return f"{tensor.name} * 1.01"


def swap(node):
    node.op_type = SWAPS[node.op_type]
    return f"{node.op_type} for {node.output[0]}"


def outputs_of(model, feeds):
    session = oracle(model.SerializeToString())
    return [output for feed in feeds for output in session.run(None, feed)]


def shows(mutated, original):
    """By the tolerances that the cases' stored outputs are held to."""
    for a, b in zip(mutated, original, strict=True):
        rtol, atol = (2e-3, 1e-3) if b.dtype == np.float16 else (1e-4, 1e-5)
        if a.shape != b.shape or not np.allclose(a, b, rtol, atol, equal_nan=True):
            return True
    return False


def visible_mutants(folder, targets_of, mutate):
    model = onnx.load(folder / "model.onnx")
    feeds = [read_tensors(data_set, "input") for data_set in data_sets(folder)]
    original = outputs_of(model, feeds)
    count = len(targets_of(model))
    for k in random.Random(folder.name).sample(range(count), count):
        mutant = onnx.ModelProto.FromString(model.SerializeToString())
        change = mutate(targets_of(mutant)[k])
        try:
            mutated = outputs_of(mutant, feeds)
        except Exception:  # A swap in the arithmetic of shapes may break the model.
            continue
        if shows(mutated, original):
            yield change, mutant


def has_targets(folder):
    model = onnx.load(folder / "model.onnx")
    return weights_of(model) or swappable_of(model)


@pytest.mark.parametrize("folder", [*filter(has_targets, CASES + NETWORKS)], ids=lambda f: f.name)
def test_verify_passes_the_model_and_fails_its_mutants(folder):
    Path("model.onnx").write_bytes((folder / "model.onnx").read_bytes())
    cli("model.onnx", "-O1")
    assert report("verify", "model.onnx", "model.so")["passed"]
    survivors = []
    for kind in [(weights_of, enlarge), (swappable_of, swap)]:
        for _, (change, mutant) in zip(range(COUNT), visible_mutants(folder, *kind), strict=False):
            onnx.save(mutant, "model.onnx")
            if subprocess.run(VERIFY, capture_output=True).returncode != 1:
                survivors.append(change)
    assert survivors == []
