"""Time forests of 500 trees beside onnxruntime, for one row and for a thousand.

./dev bench forests
"""

import argparse
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import onnx2so
from models.bench.race import race
from models.bench.table import cpu_name, milliseconds, print_header, print_row
from models.data_sets import TOLERANCE, relative_error, write_tensors

TREES = 500
FEATURES = 30
ENGINES = ["onnx2so", "onnxruntime"]


@dataclass(frozen=True)
class Kind:
    """Trees grow until a leaf has a `1 / leaves` share of the samples, or to `depth`."""

    leaves: int
    depth: int
    targets: int


KINDS = {
    "boosted, depth 6": Kind(leaves=400, depth=6, targets=1),
    "random forest": Kind(leaves=200, depth=40, targets=1),
    "random forest, 10 classes": Kind(leaves=200, depth=40, targets=10),
}


def forest(kind: Kind) -> onnx.ModelProto:
    """Random cuts of the unit cube, so that uniform samples reach every leaf."""
    dice = random.Random(0)
    nodes: list[list[object]] = []
    votes: list[tuple[int, int, int, float]] = []

    def grow(
        tree: int, root: int, box: dict[int, tuple[float, float]], share: float, depth: int
    ) -> int:
        own = len(nodes) - root
        if depth == kind.depth or share * kind.leaves < 1:
            nodes.append([tree, own, "LEAF", 0, 0.0, 0, 0])
            votes.extend((tree, own, target, dice.random()) for target in range(kind.targets))
            return own
        feature, part = dice.randrange(FEATURES), dice.uniform(0.05, 0.95)
        low, high = box.get(feature, (0.0, 1.0))
        cut = low + part * (high - low)
        nodes.append(node := [tree, own, "BRANCH_LEQ", feature, cut])
        node.append(grow(tree, root, box | {feature: (low, cut)}, share * part, depth + 1))
        node.append(grow(tree, root, box | {feature: (cut, high)}, share * (1 - part), depth + 1))
        return own

    for tree in range(TREES):
        grow(tree, len(nodes), {}, 1, 0)
    of_nodes = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "truenodeids",
        "falsenodeids",
    ]
    names = [f"nodes_{name}" for name in of_nodes]
    names += [f"target_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    lists = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=kind.targets
    )
    node.attribute.extend(map(helper.make_attribute, names, lists))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width])
        for name, width in [("x", FEATURES), ("y", kind.targets)]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "forest", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def measure(name: str, folder: Path, args: argparse.Namespace) -> None:
    onnx.save(forest(KINDS[name]), model := folder / "model.onnx")
    library = onnx2so.compile(model, folder / "model.so")
    for rows in [1, 1000]:
        feed = {"x": np.random.default_rng(0).random((rows, FEATURES), np.float32)}
        (found,) = onnx2so.load(library).run(None, feed)
        (expected,) = onnxruntime.InferenceSession(model).run(None, feed)
        if relative_error(found, expected) > TOLERANCE:
            raise RuntimeError(f"the outputs for '{name}' differ from onnxruntime's")
        write_tensors(folder / "test_data_set_0", "input", feed)
        for threads in args.threads:
            result = race(ENGINES, folder, library, threads, args.seconds)
            times = (milliseconds(result.seconds(engine)) for engine in ENGINES)
            print_row(name, rows, threads, *times, f"{result.speed_up():.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench forests", description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=3, help="for each row")
    args = parser.parse_args()
    print(f"{cpu_name()}; onnxruntime {onnxruntime.__version__}\n")
    print_header("Forest", "Rows", "Threads", *(f"{engine} (ms)" for engine in ENGINES), "Speed-up")
    for name in KINDS:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), args)


if __name__ == "__main__":
    main()
