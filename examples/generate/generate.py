"""Stream text from a compiled decoder.

    onnx2so smollm2/model.onnx -o smollm2/model.so --state auto --last-position logits \\
        --dim batch=1 --dim past_seq=0..2048
    python generate.py smollm2 "Why is the sky blue?"

Without a prompt it holds a conversation, a line of standard input at a time.
"""

import argparse
import sys
import time
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np

import onnx2so


class Speaker:
    """Turns text into tokens and back, around a decoder."""

    def __init__(self, folder: Path, threads: int) -> None:
        from transformers import AutoTokenizer, TextStreamer

        self.session = onnx2so.load(folder / "model.so", threads=threads)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.streamer = TextStreamer(self.tokenizer, skip_special_tokens=True)
        self.messages: list[dict[str, str]] = []
        # The tokens whose keys and values are in the cache.
        self.cached: list[int] = []

    def tokens_of_conversation(self) -> list[int]:
        """A model that was not trained to chat just continues the text."""
        if self.tokenizer.chat_template is None:
            return list(self.tokenizer.encode("".join(m["content"] for m in self.messages)))
        encoded = self.tokenizer.apply_chat_template(self.messages, add_generation_prompt=True)
        return list(encoded["input_ids"])

    def answer(self, text: str, **options: Any) -> None:
        """What the conversation shares with the cache is not computed again."""
        self.messages.append({"role": "user", "content": text})
        prompt = self.tokens_of_conversation()
        shared = len(commonprefix([self.cached, prompt[:-1]]))  # noqa: RUF071
        stop = self.tokenizer.eos_token_id
        tokens, times = [], [time.perf_counter()]
        try:
            for token in onnx2so.generate(
                self.session, prompt, cached=shared, stop=stop, **options
            ):
                times.append(time.perf_counter())
                tokens.append(token)
                self.streamer.put(np.array([token]))
        finally:
            self.streamer.end()
        self.cached = prompt + tokens[:-1]
        self.messages.append({"role": "assistant", "content": self.tokenizer.decode(tokens)})

        if len(tokens) > 1:
            start, first, *later = times
            rate = len(later) / (later[-1] - first)
            summary = f"{len(prompt)} tokens of prompt in {first - start:.2f} s"
            print(f"[{summary}, then {rate:.1f} tokens/s]", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream text from a compiled decoder.")
    parser.add_argument("folder", type=Path, help="holds model.so and the tokenizer")
    parser.add_argument("prompt", nargs="?", help="default: a line of standard input at a time")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument("--temperature", type=float, default=0, help="default: the likeliest token")
    parser.add_argument("--threads", type=int, default=0, help="default: one for each core")
    args = parser.parse_args()
    try:
        speaker = Speaker(args.folder, args.threads)
        for text in sys.stdin if args.prompt is None else [args.prompt]:
            speaker.answer(text.rstrip("\n"), max_tokens=args.tokens, temperature=args.temperature)
    except (onnx2so.Error, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
