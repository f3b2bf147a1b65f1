"""Check the example that generates text: its greedy tokens must be those of onnxruntime.

./dev export models.published.generation FOLDER
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

import onnx2so
from examples.generate.generate import Speaker

PROMPT = "Explain in detail how a compiler turns source code into a program."
TOKENS = 64


def continuation(model: Path, prompt: list[int]) -> Iterator[int]:
    """onnxruntime's, with the cache fed back by the caller."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    ports = [port for port in session.get_inputs() if port.name.startswith("past_key_values")]
    cache = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports]
    tokens, end = prompt, len(prompt)
    while True:
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(end - len(tokens), end)[None],
            **{port.name: value for port, value in zip(ports, cache, strict=True)},
        }
        logits, *cache = session.run(None, inputs)
        tokens, end = [int(logits[0, -1].argmax())], end + 1
        yield tokens[0]


def main() -> int:
    folder = Path(sys.argv[1])
    speaker = Speaker(folder, threads=0)
    speaker.messages.append({"role": "user", "content": PROMPT})
    prompt = speaker.tokens_of_conversation()
    ours = list(onnx2so.generate(speaker.session, prompt, max_tokens=TOKENS))
    theirs = list(itertools.islice(continuation((folder / "model.onnx").resolve(), prompt), TOKENS))
    if ours == theirs:
        print(f"ok      {folder.name}: {TOKENS} greedy tokens are those of onnxruntime")
        return 0
    print(f"FAILED  {folder.name}: its greedy tokens are\n{ours}\nbut onnxruntime's are\n{theirs}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
