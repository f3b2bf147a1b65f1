"""Stream text from a compiled decoder.

    onnx2so smollm2/model.onnx -o smollm2/model.so --state auto --last-position logits \\
        --dim batch=1 --dim past_seq=0..2048
    python generate.py smollm2 "Why is the sky blue?"

Without a prompt it holds a conversation, a line of standard input at a time.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import onnx2so

# A long prompt goes in by pieces, so that the workspace does not grow with it.
PIECE = 256


class Decoder:
    """A library, and the tokens whose keys and values are in its cache."""

    def __init__(self, library: Path, threads: int = 0) -> None:
        self.session = onnx2so.load(library, threads=threads)
        self.cached: list[int] = []

    def feed(self, tokens: list[int]) -> int:
        """Adds `tokens` to the cache, and returns the likeliest to follow them."""
        start, end = len(self.cached), len(self.cached) + len(tokens)
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        (logits,) = self.session.run(["logits"], inputs)
        self.cached += tokens
        return int(logits[0, -1].argmax())

    def continuation(self, prompt: list[int]) -> Iterator[int]:
        """The greedy tokens after `prompt`. What it shares with the cache is not computed again."""
        if not prompt:
            raise ValueError("the prompt has no tokens")
        shared, most = 0, min(len(self.cached), len(prompt) - 1)
        while shared < most and self.cached[shared] == prompt[shared]:
            shared += 1
        self.session.truncate_state(shared)
        del self.cached[shared:]

        for start in range(shared, len(prompt), PIECE):
            token = self.feed(prompt[start : start + PIECE])
        while True:
            yield token
            token = self.feed([token])


class Speaker:
    """Turns text into tokens and back, around a decoder."""

    def __init__(self, folder: Path, threads: int) -> None:
        from transformers import AutoTokenizer, TextStreamer

        self.decoder = Decoder(folder / "model.so", threads)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.streamer = TextStreamer(self.tokenizer, skip_special_tokens=True)
        self.messages: list[dict[str, str]] = []

    def tokens_of_conversation(self) -> list[int]:
        """A model that was not trained to chat just continues the text."""
        if self.tokenizer.chat_template is None:
            return list(self.tokenizer.encode("".join(m["content"] for m in self.messages)))
        encoded = self.tokenizer.apply_chat_template(self.messages, add_generation_prompt=True)
        return list(encoded["input_ids"])

    def answer(self, text: str, most_tokens: int) -> None:
        self.messages.append({"role": "user", "content": text})
        prompt = self.tokens_of_conversation()
        tokens, times = [], [time.perf_counter()]
        try:
            for token in itertools.islice(self.decoder.continuation(prompt), most_tokens):
                times.append(time.perf_counter())
                if token == self.tokenizer.eos_token_id:
                    break
                tokens.append(token)
                self.streamer.put(np.array([token]))
        finally:
            self.streamer.end()
        self.messages.append({"role": "assistant", "content": self.tokenizer.decode(tokens)})

        start, first, *later = times
        rate = f", then {len(later) / (later[-1] - first):.1f} tokens/s" if later else ""
        print(f"[{len(prompt)} tokens of prompt in {first - start:.2f} s{rate}]", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream text from a compiled decoder.")
    parser.add_argument("folder", type=Path, help="holds model.so and the tokenizer")
    parser.add_argument("prompt", nargs="?", help="default: a line of standard input at a time")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument("--threads", type=int, default=0, help="default: one for each core")
    args = parser.parse_args()
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")
    try:
        speaker = Speaker(args.folder, args.threads)
        for text in sys.stdin if args.prompt is None else [args.prompt]:
            speaker.answer(text.rstrip("\n"), args.tokens)
    except (onnx2so.Error, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
