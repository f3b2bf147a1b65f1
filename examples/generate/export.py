"""Export a decoder from the Hugging Face hub, or from a folder, as one graph with a KV cache.

    python export.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2

The folder gets model.onnx and the tokenizer.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache


class WithFlatCache(nn.Module):
    """A causal language model whose cache is a flat list: key, value, key, value..."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        ids, mask, positions, *past = values
        cache = DynamicCache(config=self.model.config)
        for layer, key, value in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(key, value)
            layer.keys, layer.values = key, value
        result = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        )
        return result.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def export(model: nn.Module, path: Path) -> None:
    # Tracing would fix a dimension whose size is 0 or 1.
    batch, seq, past = 2, 5, 7
    with torch.no_grad():
        layers = model(torch.zeros(batch, past, dtype=torch.int64)).past_key_values.layers
    cache: dict[str, Tensor] = {}
    for k, layer in enumerate(layers):
        cache |= {f"{k}.key": layer.keys.contiguous(), f"{k}.value": layer.values.contiguous()}
    example = {
        "input_ids": torch.zeros(batch, seq, dtype=torch.int64),
        "attention_mask": torch.ones(batch, past + seq, dtype=torch.int64),
        "position_ids": torch.arange(past, past + seq).repeat(batch, 1),
        **{f"past_key_values.{slot}": tensor for slot, tensor in cache.items()},
    }
    open_axes = [{0: "batch", 1: length} for length in ("seq", "total_seq", "seq")]
    open_axes += [{0: "batch", 2: "past_seq"} for _ in cache]
    torch.onnx.export(
        WithFlatCache(model).eval(),
        tuple(example.values()),
        path,
        input_names=list(example),
        output_names=["logits", *(f"present.{slot}" for slot in cache)],
        dynamic_shapes=(tuple(open_axes),),
        opset_version=18,
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Export a decoder with its KV cache.")
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("folder", type=Path, help="where to write")
    args = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    AutoTokenizer.from_pretrained(args.model).save_pretrained(args.folder)
    export(model, args.folder / "model.onnx")


if __name__ == "__main__":
    main()
