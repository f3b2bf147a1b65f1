"""The error of --precision and of --max-error on trained models, as a Markdown table.

./dev export models.published.precision OUT_DIR [NAMES]

Errors are in norm, beside PyTorch in float32, on inputs that --max-error has not seen. The column
TF32 is PyTorch itself with the operands of its products rounded to 10 bits of fraction.
"""

import contextlib
import io
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_images

import onnx2so
from models.bench.table import print_header, print_row
from models.data_sets import error_in_norm, write_tensors

SEEN, FRESH = 10, 6
BOUND = 1e-2
PRODUCTS = {"linear": 0, "conv1d": 0, "conv2d": 0, "matmul": 0, "bmm": 0, "addmm": 1}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def texts(name: str) -> list[torch.Tensor]:
    """Runs of 128 tokens from the licence of this project."""
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(" ".join(text.split())).input_ids
    return [torch.tensor([tokens[100 * k : 100 * k + 128]]) for k in range(SEEN + FRESH)]


def photographs(name: str) -> list[torch.Tensor]:
    """Parts of scikit-learn's two."""
    prepare = transformers.AutoImageProcessor.from_pretrained(name)
    whole, random = load_sample_images().images, np.random.default_rng(0)
    corners = random.integers(0, [150, 360], (SEEN + FRESH, 2))
    parts = [whole[k % 2][y : y + 270, x : x + 270] for k, (y, x) in enumerate(corners)]
    return [prepare(Image.fromarray(part), return_tensors="pt").pixel_values for part in parts]


def speech(name: str) -> list[torch.Tensor]:
    """Random phonemes, spoken by a published voice."""
    voice = onnxruntime.InferenceSession(hf_hub_download("rhasspy/piper-voices", VOICE))
    prepare, random = (
        transformers.AutoFeatureExtractor.from_pretrained(name),
        np.random.default_rng(0),
    )
    features = []
    for phonemes in random.integers(14, 60, (SEEN + FRESH, 1, 150)):
        feed = {"input": phonemes, "input_lengths": [150], "scales": np.array([0, 1, 0], "f")}
        sound = voice.run(None, feed)[0].ravel()
        features.append(prepare(sound, sampling_rate=16000, return_tensors="pt").input_features)
    return features


MODELS: dict[str, tuple[str, Callable[[str], list[torch.Tensor]]]] = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", texts),
    "bert": ("google-bert/bert-base-uncased", texts),
    "gpt2": ("openai-community/gpt2", texts),
    "dinov2": ("facebook/dinov2-small", photographs),
    "resnet50": ("microsoft/resnet-50", photographs),
    "whisper": ("openai/whisper-tiny", speech),
}


class LastHiddenState(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
        model.config.use_cache = False
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x).last_hidden_state


class InTf32(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        operands = list(args)
        if (first := PRODUCTS.get(function.__name__)) is not None:
            for k in (first, first + 1):
                bits = operands[k].contiguous().view(torch.int32)
                operands[k] = ((bits + 0x1000) & -0x2000).view(torch.float32)
        return function(*operands, **(kwargs or {}))


def measure(folder: Path, name: str, inputs: list[torch.Tensor]) -> list[str]:
    model, fresh = LastHiddenState(name).eval(), inputs[SEEN:]
    if not (folder / "model.onnx").exists():
        for k, x in enumerate(inputs[:SEEN]):
            write_tensors(folder / f"test_data_set_{k}", "input", {"x": x.numpy()})
        torch.onnx.export(
            model,
            (inputs[0],),
            folder / "model.onnx",
            input_names=["x"],
            optimize=False,
            verbose=False,
        )
    expected = [model(x).numpy() for x in fresh]

    def error_of(outputs: list[Any]) -> str:
        return f"{max(map(error_in_norm, outputs, expected)):.1e}"

    def compiled(**options: Any) -> tuple[str, float]:
        with contextlib.redirect_stdout(io.StringIO()):
            library = onnx2so.compile(
                folder / "model.onnx", folder / "model.so", cpu="native", **options
            )
        session, outputs, times = onnx2so.load(library, threads=1), [], []
        for x in fresh:
            start = time.perf_counter()
            outputs.append(session.run(None, {"x": x.numpy()})[0])
            times.append(time.perf_counter() - start)
        return error_of(outputs), min(times)

    with InTf32():
        cells = [error_of([model(x).numpy() for x in fresh])]
    _, plain = compiled()
    for error, seconds in (compiled(precision="tf32"), compiled(max_error=BOUND, data=folder)):
        cells += [error, f"{plain / seconds:.2f}x"]
    return cells


def main() -> None:
    torch.set_grad_enabled(False)
    print_header("Model", "TF32", "`tf32`", "Gain", f"`--max-error {BOUND}`", "Gain")
    for short in sys.argv[2:] or MODELS:
        name, inputs = MODELS[short]
        print_row(name, *measure(Path(sys.argv[1]) / short, name, inputs(name)))


if __name__ == "__main__":
    main()
