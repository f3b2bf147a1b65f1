"""Language models with a KV cache."""

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from examples.generate.export import WithFlatCache
from models.zoo.recipe import BenchmarkSize, Built, Feed
from models.zoo.seeding import randomise


def decoder(model: nn.Module, kv_heads: int, cached: int = 128) -> Built:
    """One graph for both phases, with the tensor names that Optimum uses.

    Set 0 decodes one token after `cached`; set 1 prefills 32 tokens on an empty cache.
    """
    wrapper, config = WithFlatCache(randomise(model)), model.config
    head_size = config.hidden_size // config.num_attention_heads
    slots = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]

    @torch.no_grad()
    def feed(batch: int, seq: int, past: int) -> Feed:
        if past:  # the cache that a real prefill leaves behind
            cache = [t.contiguous() for t in wrapper(*feed(batch, past, 0).values())[1:]]
        else:
            cache = [torch.zeros(batch, kv_heads, 0, head_size) for _ in slots]
        return {
            "input_ids": torch.randint(config.vocab_size, (batch, seq)),
            "attention_mask": torch.ones(batch, past + seq, dtype=torch.int64),
            "position_ids": torch.arange(past, past + seq).repeat(batch, 1),
            **{f"past_key_values.{slot}": t for slot, t in zip(slots, cache, strict=True)},
        }

    axes = {name: {0: "batch", 1: "seq"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total_seq"}
    for slot in slots:
        axes[f"past_key_values.{slot}"] = {0: "batch", 2: "past_seq"}
        axes[f"present.{slot}"] = {0: "batch", 2: "total_seq"}
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    # Tracing specialises on sizes 0 and 1, so the example has neither.
    return Built(
        wrapper, [feed(1, 1, cached), feed(1, 32, 0)], outputs, axes, feed(2, 5, 7), variadic=True
    )


def gpt2(_: BenchmarkSize) -> Built:
    """GPT-2 small: tanh GELU, one fused QKV projection, tied embeddings."""
    return decoder(GPT2LMHeadModel(GPT2Config(attn_implementation="eager")), kv_heads=12)


def llama(layers: int, _: BenchmarkSize) -> Built:
    """SmolLM2-135M (at 30 layers): RMSNorm, RoPE, SwiGLU, 9 query heads on 3 KV heads."""
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
        tie_word_embeddings=True,
    )
    return decoder(LlamaForCausalLM(config), kv_heads=3)
