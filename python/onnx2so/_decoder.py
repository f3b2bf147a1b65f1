"""The entries of a library, as a model that takes tokens and scores the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2so._arrays import ELEMENT_TYPES
from onnx2so._session import Session

# A long prompt goes in by pieces, so that the workspace does not grow with it.
PIECE = 512
TOKENS = ("input_ids", "decoder_input_ids")
NUMPY_NAMES = {f"tensor({name})": dtype for name, dtype in ELEMENT_TYPES.values()}


class Step:
    """An entry that gives logits, and what it takes."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.types = {port.name: NUMPY_NAMES.get(port.type) for port in session.get_inputs()}
        self.outputs = [port.name for port in session.get_outputs() if port.name == "logits"]
        build = session.get_manifest()
        shared = build.get("role", {}).get("state", [])
        kept = {state["name"] for state in shared if not state["output"]}
        self.written = [name for name in build["state"].values() if name not in kept]
        self.written = [name for name in self.written if not name.startswith("onnx2so.")]
        self.starts_anew = any(state["overwritten"] for state in shared)

    def is_decoder(self) -> bool:
        return bool(self.outputs) and any(name in self.types for name in TOKENS)


class Decoder:
    def __init__(self, session: Session, inputs: Mapping[str, Any]) -> None:
        steps = [Step(entry) for entry in session.entries.values()]
        decoders = [step for step in steps if step.is_decoder()]
        later = [step for step in decoders if step.written and not step.starts_anew]
        if len(later) != 1:
            raise ValueError(
                "the library must have one decoder that takes 'input_ids', gives 'logits' and "
                "keeps its cache; compile it with --state auto"
            )
        self._later = later[0]
        self._first = next((step for step in decoders if step.starts_anew), self._later)
        self._encoders = [step for step in steps if step not in decoders]
        self._session = session
        self._given = {name: np.asarray(value) for name, value in inputs.items()}
        known = {name for step in steps for name in step.types}
        if unknown := [name for name in inputs if name not in known]:
            raise ValueError(f"the model has no input {unknown[0]!r}")
        if self._encoders and "input_ids" in inputs:
            mask = self._given.setdefault("attention_mask", np.ones_like(self._given["input_ids"]))
            self._given.setdefault("encoder_attention_mask", mask)
        self._length = 0
        self._rows = 1

    def begin(self, prompt: NDArray[np.int64], cached: int) -> NDArray[np.float32]:
        """Gives the scores after `prompt`, whose first `cached` tokens are in the cache."""
        if cached:
            self._session.truncate_state(cached)
        else:
            self._session.reset_state()
            for encoder in self._encoders:
                feed = {name: x for name, x in self._given.items() if name in encoder.types}
                encoder.session.run(None, feed)
        self._length = cached
        # An export that has a first step of its own may take only one token in each later one.
        piece = PIECE if self._first is self._later else 1 if cached else len(prompt)
        for start in range(cached, len(prompt), piece):
            scores = self.feed(prompt[None, start : start + piece])
        return scores

    def feed(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """Adds a row of `tokens` to each row of the cache. Gives the scores of the next ones."""
        step = self._later if self._length else self._first
        feed = {name: self._input(name, dtype, tokens) for name, dtype in step.types.items()}
        (logits,) = step.session.run(step.outputs, feed)
        self._length += tokens.shape[1]
        return np.asarray(logits[:, -1] if logits.ndim == 3 else logits, np.float32)

    def select(self, rows: list[int]) -> None:
        """Makes these the rows. What they all have from the encoder need not be reordered."""
        if len(rows) != self._rows:
            self._session.select_rows(rows)
        elif rows != list(range(len(rows))):
            self._session.select_rows(rows, names=self._later.written)
        self._rows = len(rows)

    def _input(self, name: str, dtype: str | None, tokens: NDArray[np.int64]) -> NDArray[Any]:
        start, end = self._length, self._length + tokens.shape[1]
        if name in TOKENS:
            return tokens.astype(dtype, copy=False)
        if name in ("attention_mask", "decoder_attention_mask"):
            return np.ones((self._rows, end), dtype)
        if name == "position_ids":
            return np.arange(start, end, dtype=dtype)[None].repeat(self._rows, 0)
        if name == "cache_position":
            return np.arange(start, end, dtype=dtype)
        if name == "use_cache_branch":
            return np.array([start > 0])
        if name not in self._given:
            raise ValueError(f"the decoder takes {name!r}; give it in `inputs`")
        given = self._given[name]
        return given.repeat(self._rows, 0) if self._rows > 1 and given.ndim > 1 else given
