"""Time steps of a decoder with the sizes of Llama 3.2 1B in 4 bits, on one row and on eight.

It has the structure that onnxruntime-genai's builder gives, and seeded weights. A step has to read
those and the cache once. Its logits are first compared with onnxruntime's.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import onnx2so
from models.bench.decoding import ROUNDS, time_step
from models.bench.profile import profile
from models.bench.table import cpu_name, milliseconds, print_header, print_row
from models.data_sets import Arrays, error_in_norm

WIDTH, INNER, LAYERS, HEADS, KV_HEADS, HEAD, WORDS = 2048, 8192, 16, 32, 8, 64, 128256
BLOCK, POSITIONS = 32, 2048
# The embedding is of few tokens, since a step reads only one row of it.
KNOWN_WORDS = 1000
# Both engines round activations to bytes, each in its own way.
TOLERANCE = 0.05


class Decoder:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, array: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, operator: str, *inputs: str, more: tuple[str, ...] = (), **given: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name, *more], **given))
        return name

    def project(self, x: str, depth: int, width: int) -> str:
        codes = self.random.integers(0, 256, (width, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = self.random.uniform(-0.2, 0.2, width * depth // BLOCK).astype("f") / depth**0.5
        sizes = {"K": depth, "N": width, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        weights = self.constant(codes), self.constant(scales)
        return self.add("MatMulNBits", x, *weights, more=(), domain="com.microsoft", **sizes)

    def norm(self, x: str) -> str:
        return self.add("SimplifiedLayerNormalization", x, self.constant(np.ones(WIDTH, "f")))

    def model(self) -> onnx.ModelProto:
        one = self.constant([1])
        lengths = self.add("ReduceSum", "attention_mask", one, keepdims=0)
        last = self.add("Cast", self.add("Sub", lengths, one), to=TensorProto.INT32)
        total = self.add("Gather", self.add("Shape", "attention_mask"), self.constant(1))
        total = self.add("Cast", total, to=TensorProto.INT32)
        angles = np.outer(np.arange(POSITIONS), 5e5 ** (-np.arange(0, HEAD, 2) / HEAD)).astype("f")
        rotation = self.constant(np.cos(angles)), self.constant(np.sin(angles))
        table = self.constant(self.random.standard_normal((KNOWN_WORDS, WIDTH), np.float32))
        x = self.add("Gather", table, "input_ids")
        caches = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
        for key, value in zip(caches[::2], caches[1::2], strict=True):
            packed = self.project(self.norm(x), WIDTH, (HEADS + 2 * KV_HEADS) * HEAD)
            pasts = f"past_key_values.{key}", f"past_key_values.{value}"
            attended = self.add(
                "GroupQueryAttention",
                *(packed, "", "", *pasts, last, total, *rotation),
                more=(f"present.{key}", f"present.{value}"),
                domain="com.microsoft",
                num_heads=HEADS,
                kv_num_heads=KV_HEADS,
                do_rotary=1,
            )
            x = self.add("Add", x, self.project(attended, WIDTH, WIDTH))
            normed = self.norm(x)
            gate, up = self.project(normed, WIDTH, INNER), self.project(normed, WIDTH, INNER)
            gated = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up)
            x = self.add("Add", x, self.project(gated, INNER, WIDTH))
        self.project(self.norm(x), WIDTH, WORDS)
        self.nodes[-1].output[0] = "logits"

        def port(name: str, *shape: int | str) -> onnx.ValueInfoProto:
            element = TensorProto.INT64 if len(shape) == 1 else TensorProto.FLOAT
            return helper.make_tensor_value_info(name, element, ["batch", *shape])

        inputs = [port("input_ids", "seq"), port("attention_mask", "total")]
        inputs += [port(f"past_key_values.{name}", KV_HEADS, "past", HEAD) for name in caches]
        outputs = [port("logits", "seq", WORDS)]
        outputs += [port(f"present.{name}", KV_HEADS, "total", HEAD) for name in caches]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def feed(rows: int, cached: int, count: int) -> Arrays:
    tokens = np.arange(rows * count).reshape(rows, count) % KNOWN_WORDS
    return {"input_ids": tokens, "attention_mask": np.ones((rows, cached + count), np.int64)}


def check(model: Path, session: onnx2so.Session, cached: int) -> None:
    given = feed(1, cached, 1)
    peer = onnxruntime.InferenceSession(model)
    (expected,) = peer.run(["logits"], given | session.read_state())
    if (error := error_in_norm(session.run(None, given)[0], expected)) > TOLERANCE:
        raise RuntimeError(f"the logits are off by {error:.2g} of their norm")


def time_rows(session: onnx2so.Session, rows: int, cached: int) -> float:
    session.select_rows([0] * rows)
    return time_step(session, feed(rows, cached, 1), cached)


def measure(folder: Path, cached: int, threads: int) -> None:
    model, library = folder / "model.onnx", folder / "model.so"
    if not model.exists():
        onnx.save(Decoder().model(), model)
    onnx2so.compile(model, library, state="auto", last_position="logits", cpu="native")
    session = onnx2so.load(library, threads=threads)
    session.run(None, feed(1, 0, cached))
    cache_bytes = sum(value.nbytes for value in session.read_state().values())
    weight_bytes = library.stat().st_size - 4 * KNOWN_WORDS * WIDTH
    check(model, session, cached)
    # A shared machine's speed drifts, so each round measures the memory and both steps.
    rounds = [
        (
            profile(library, session.threads, "--runs=1")["limits"]["gb_per_s"] * 1e9,
            {rows: time_rows(session, rows, cached) for rows in (1, 8)},
        )
        for _ in range(ROUNDS)
    ]
    print(f"{cpu_name()}, {session.threads} threads; {cached} tokens cached\n")
    print_header("Rows", "Step (ms)", "Tokens/s", "Gain", "Moved (MB)", "Of memory's speed")
    for rows in (1, 8):
        moved = weight_bytes + rows * cache_bytes
        seconds = statistics.median(steps[rows] for _, steps in rounds)
        gain = statistics.median(rows * steps[1] / steps[rows] for _, steps in rounds)
        share = statistics.median(moved / steps[rows] / memory for memory, steps in rounds)
        rate = f"{rows / seconds:.0f}"
        print_row(
            rows, milliseconds(seconds), rate, f"{gain:.1f}x", f"{moved / 1e6:.0f}", f"{share:.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench large_decoder", description=__doc__)
    parser.add_argument("--cached", type=int, default=128, help="how many tokens come before")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the model and its library")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        measure(args.keep or Path(name), args.cached, args.threads)


if __name__ == "__main__":
    main()
