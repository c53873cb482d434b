"""What a model's next-token distributions say of each token of a text, reduced to a few numbers."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

# A token's log-probability; minus the mean of the top 20; the largest probability minus the second;
# and the entropy in the top 20 and in the whole vocabulary.
MEASURES = ("logprob", "confidence", "margin", "top_entropy", "entropy")
MOST_PENDING = 8  # tokens that wait for a character to be whole


class Tokens(NamedTuple):
    pieces: list[str]  # each token's text; a character of several tokens is in the last of them
    measures: np.ndarray  # [token, MEASURES]; NaN where the engine cannot know one


def measures_from_top(logprob: float, top: Sequence[float]) -> tuple[float, ...]:
    """A token's `MEASURES` from the largest log-probabilities, in falling order."""
    if not top:
        return logprob, *[math.nan] * (len(MEASURES) - 1)
    margin = math.exp(top[0]) - sum(map(math.exp, top[1:2]))
    entropy = -sum(math.exp(value) * value for value in top if value != -math.inf)
    return logprob, -sum(top) / len(top), margin, entropy, math.nan


class PieceDecoder:
    """Gives the text that each token adds. A first token loses its leading space, unless it `continues`."""

    def __init__(self, tokenizer: Any, continues: bool = False) -> None:
        self.tokenizer, self.continues = tokenizer, continues
        self.pending: tuple[int, ...] = ()

    def __call__(self, token: int) -> str:
        self.pending += (token,)
        piece = _decode(self.tokenizer, self.pending, self.continues)
        if piece.endswith("\N{REPLACEMENT CHARACTER}") and len(self.pending) < MOST_PENDING:
            return ""  # the character's other bytes may follow
        self.pending, self.continues = (), True
        return piece


def decode_pieces(tokenizer: Any, tokens: Iterable[int], continues: bool = False) -> list[str]:
    return list(map(PieceDecoder(tokenizer, continues), tokens))


@lru_cache(maxsize=1 << 18)
def _decode(tokenizer: Any, tokens: tuple[int, ...], continues: bool) -> str:
    before = tokenizer.encode("a", add_special_tokens=False) if continues else []
    return tokenizer.decode([*before, *tokens])[len(tokenizer.decode(before)) :]
