"""Choosing tokens: greedily, by chance, or by beam search."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2so._decoder import Decoder
from onnx2so._errors import RunError
from onnx2so._session import Session

Scores = NDArray[np.float32]
Adjust = Callable[[Sequence[int], Scores], None]


def _best(scores: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The places of the highest, from the highest down."""
    places = np.arange(len(scores))
    if count < len(scores):
        places = np.sort(np.argpartition(scores, -count)[-count:])
    return places[np.argsort(-scores[places], kind="stable")]


@dataclass(frozen=True)
class Sampler:
    temperature: float
    top_k: int
    top_p: float
    random: np.random.Generator

    def choose(self, scores: Scores) -> int:
        likeliest = int(scores.argmax())
        if not np.isfinite(scores[likeliest]):
            raise RunError(f"the likeliest token has the score {scores[likeliest]}")
        if self.temperature == 0:
            return likeliest
        weights = np.exp((scores - scores[likeliest]) / max(self.temperature, 1e-30))
        if self.top_k:
            tokens = _best(weights, self.top_k)
            total = weights[tokens].sum(dtype=float)
        elif self.top_p < 1:
            # Tokens below this cannot add up to what top_p leaves out, and need no sorting.
            total = weights.sum(dtype=float)
            tokens = np.flatnonzero(weights >= total * (1 - self.top_p) / len(weights))
            tokens = tokens[_best(weights[tokens], len(tokens))]
        else:
            tokens, total = np.arange(len(weights)), np.inf
        sums = weights[tokens].cumsum(dtype=float)
        sums = sums[: np.searchsorted(sums, self.top_p * total) + 1]
        return int(tokens[np.searchsorted(sums, self.random.random() * sums[-1], "right")])


@dataclass(frozen=True)
class Search:
    decoder: Decoder
    max_tokens: int
    stop: frozenset[int]
    suppress: list[int]
    adjust: Adjust | None

    def restrict(self, tokens: Sequence[int], scores: Scores) -> None:
        if self.adjust is not None:
            self.adjust(tokens, scores)
        if self.suppress:
            scores[self.suppress] = -np.inf

    def sample(self, scores: Scores, sampler: Sampler) -> Iterator[int]:
        tokens: list[int] = []
        while True:
            self.restrict(tokens, scores[0])
            tokens.append(sampler.choose(scores[0]))
            if tokens[-1] in self.stop:
                return
            yield tokens[-1]
            if len(tokens) == self.max_tokens:
                return
            scores = self.decoder.feed(np.array([tokens[-1:]]))

    def beams(self, scores: Scores, width: int, length_penalty: float) -> Iterator[int]:
        """Yields a token as soon as every hypothesis that may still win has it."""
        live: list[list[int]] = [[]]
        totals = np.zeros(1, np.float32)
        finished: list[tuple[float, list[int]]] = []
        shown = 0
        for length in range(1, self.max_tokens + 1):
            scores = scores - scores.max(1, keepdims=True)
            scores -= np.log(np.exp(scores).sum(1, keepdims=True))
            for tokens, row in zip(live, scores, strict=True):
                self.restrict(tokens, row)
            sums = (scores + totals[:, None]).ravel()
            places = _best(sums, max(2, 1 + len(self.stop)) * width)
            kept = []
            for rank, place in enumerate(places[np.isfinite(sums[places])]):
                parent, token = divmod(int(place), scores.shape[1])
                if token not in self.stop and length < self.max_tokens:
                    kept.append((parent, token, sums[place]))
                elif rank < width:
                    tokens = live[parent] + [token] * (token not in self.stop)
                    finished.append((sums[place] / length**length_penalty, tokens))
            finished = sorted(finished, key=lambda hypothesis: -hypothesis[0])[:width]
            kept = kept[:width]
            is_settled = len(finished) == width and kept
            if not kept or (is_settled and kept[0][2] / length**length_penalty <= finished[-1][0]):
                break
            live = [live[parent] + [token] for parent, token, _ in kept]
            totals = np.array([total for _, _, total in kept])
            certain = commonprefix(live + [tokens for _, tokens in finished[:1]])  # noqa: RUF071
            yield from certain[shown:]
            shown = len(certain)
            self.decoder.select([parent for parent, _, _ in kept])
            scores = self.decoder.feed(np.array([[token] for _, token, _ in kept]))
        if not finished:
            raise RunError("no token has a finite score")
        yield from finished[0][1][shown:]


def generate(
    session: Session,
    prompt: Iterable[int],
    inputs: Mapping[str, Any] | None = None,
    *,
    max_tokens: int = 256,
    stop: int | Iterable[int] = (),
    temperature: float = 0,
    top_k: int = 0,
    top_p: float = 1,
    seed: int | None = None,
    beams: int = 1,
    length_penalty: float = 1,
    suppress: Iterable[int] = (),
    adjust: Adjust | None = None,
    cached: int = 0,
) -> Iterator[int]:
    """Streams the tokens that follow `prompt`, from a library that was compiled with --state auto.

    `inputs` are those of its encoder, if it has one. It ends before a token of `stop`, or after
    `max_tokens`. With a `temperature` of 0 it takes the likeliest token, and otherwise draws one
    from the `top_k` likeliest, and of those from the fewest whose share is `top_p`. With several
    `beams` it searches for the likeliest sequence, whose score is divided by its length to the
    power of `length_penalty`. It never takes a token of `suppress`, and `adjust(tokens, scores)`
    may change the scores of the token after those so far.

    It replaces the session's cache, but for the first `cached` tokens, which must be the prompt's.
    """
    tokens = np.array(list(prompt))
    conditions = {
        "the prompt must be a list of tokens": tokens.ndim == 1 and tokens.dtype.kind in "iu",
        "cached must be less than the length of the prompt": 0 <= cached < tokens.size,
        "max_tokens and beams must be at least 1": min(max_tokens, beams) >= 1,
        "temperature and top_k must not be negative": temperature >= 0 and top_k >= 0,
        "top_p must be above 0, and at most 1": 0 < top_p <= 1,
        "top_k and top_p need a temperature": temperature > 0 or (top_k, top_p) == (0, 1),
        "beams take no temperature, and nothing that is cached": beams == 1
        or not (temperature or cached),
    }
    for message, holds in conditions.items():
        if not holds:
            raise ValueError(message)
    decoder = Decoder(session, inputs or {})
    stops = frozenset(map(int, stop if isinstance(stop, Iterable) else [stop]))
    search = Search(decoder, max_tokens, stops, list(suppress), adjust)

    def stream() -> Iterator[int]:
        scores = decoder.begin(tokens.astype(np.int64), cached)
        if beams > 1:
            yield from search.beams(scores, beams, length_penalty)
        else:
            random = np.random.default_rng(seed)
            yield from search.sample(scores, Sampler(temperature, top_k, top_p, random))

    return stream()
