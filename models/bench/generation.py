"""Time generation from the input to the last token, on the folder of an export.

The peer is onnxruntime-genai if the folder is its builder's, and otherwise onnxruntime with the
cache fed back. The engines take turns. The prompt is noise, and nothing stops either early.
"""

import argparse
import json
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, run
from typing import Any

import numpy as np
import onnxruntime

import onnx2so
from models.bench.profile import COMPILER
from models.bench.table import cpu_name, milliseconds, print_header, print_row
from models.data_sets import Arrays

ROUNDS = 5
Generator = Callable[[], list[int]]


def files_of(folder: Path) -> list[Path]:
    if (folder / "encoder_model.onnx").exists():
        return [folder / "encoder_model.onnx", folder / "decoder_model_merged.onnx"]
    return [folder / "model.onnx"]


def workload(folder: Path, length: int) -> tuple[list[int], Arrays]:
    """The prompt, and the encoder's inputs."""
    random = np.random.default_rng(0)
    tokens = random.integers(100, 1000, (1, length))
    if len(files_of(folder)) == 1:
        return tokens[0].tolist(), {}
    config = json.loads((folder / "config.json").read_text())
    start = [config["decoder_start_token_id"]]
    if "num_mel_bins" in config:
        shape = 1, config["num_mel_bins"], 2 * config["max_source_positions"]
        return start, {"input_features": random.standard_normal(shape, np.float32)}
    return start, {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}


def with_onnxruntime(
    folder: Path, prompt: list[int], inputs: Arrays, count: int, threads: int
) -> Generator:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    *encoders, decoder = (onnxruntime.InferenceSession(file, options) for file in files_of(folder))
    ports = {port.name: port.shape for port in decoder.get_inputs()}
    pasts = [port.name.replace("present", "past_key_values") for port in decoder.get_outputs()[1:]]

    def generate() -> list[int]:
        feed: dict[str, Any] = {
            name: np.zeros((1, ports[name][1], 0, ports[name][3]), np.float32) for name in pasts
        }
        for encoder in encoders:
            feed["encoder_hidden_states"] = encoder.run(None, inputs)[0]
            feed["encoder_attention_mask"] = inputs.get("attention_mask")
        tokens, start = list(prompt), 0
        while len(tokens) < len(prompt) + count:
            feed["input_ids"] = np.array([tokens[start:]])
            feed["attention_mask"] = np.ones((1, len(tokens)), np.int64)
            feed["position_ids"] = np.arange(start, len(tokens))[None]
            feed["use_cache_branch"] = np.array([start > 0])
            logits, *cache = decoder.run(None, {name: feed[name] for name in ports})
            feed |= {name: x for name, x in zip(pasts, cache, strict=True) if x.size}
            start = len(tokens)
            tokens.append(int(logits[0, -1].argmax()))
        return tokens[len(prompt) :]

    return generate


def with_genai(folder: Path, prompt: list[int], count: int, threads: int) -> Generator:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    decoder = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": decoder}}))
    model = genai.Model(config)
    parameters = genai.GeneratorParams(model)
    total = len(prompt) + count
    parameters.set_search_options(do_sample=False, min_length=total, max_length=total)

    def generate() -> list[int]:
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        return [int(token) for token in generator.get_sequence(0)[len(prompt) :]]

    return generate


def race(folder: Path, args: argparse.Namespace) -> list[str]:
    prompt, inputs = workload(folder, args.prompt)
    with tempfile.TemporaryDirectory() as name:
        library = Path(name, "model.so")
        flags = shlex.split(f"--state auto --last-position logits --cpu native {args.flags}")
        run([COMPILER, *files_of(folder), "-o", library, *flags], check=True, stdout=DEVNULL)
        session = onnx2so.load(library, threads=args.threads)
    is_genai = (folder / "genai_config.json").exists()
    engines = [
        lambda: list(onnx2so.generate(session, prompt, inputs, max_tokens=args.tokens)),
        with_genai(folder, prompt, args.tokens, session.threads)
        if is_genai
        else with_onnxruntime(folder, prompt, inputs, args.tokens, session.threads),
    ]
    ours, theirs = (engine() for engine in engines)
    same = next((k for k, token in enumerate(ours) if token != theirs[k]), len(ours))
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for engine, own in zip(engines, times, strict=True):
            time.sleep(0.05)  # The other's threads stop spinning.
            start = time.perf_counter()
            engine()
            own.append(time.perf_counter() - start)
    ratio = statistics.median(b / a for a, b in zip(*times, strict=True))
    peer = "onnxruntime-genai" if is_genai else "onnxruntime"
    medians = [milliseconds(statistics.median(own)) for own in times]
    return [folder.name, peer, *medians, f"{ratio:.2f}x", f"{same} of {len(ours)}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench generation", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--prompt", type=int, default=64, help="tokens, or those of the encoder")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--flags", default="", help="for the compiler")
    args = parser.parse_args()
    print(f"{cpu_name()}, onnxruntime {onnxruntime.__version__}\n")
    print_header("Export", "Peer", "onnx2so (ms)", "Peer (ms)", "Speed-up", "First tokens equal")
    for folder in args.folders:
        print_row(*race(folder, args))


if __name__ == "__main__":
    main()
