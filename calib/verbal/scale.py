"""The levels that a confidence is stated in, their tokens, and what is read from their probabilities."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calib.errors import InputError

ScaleName = Literal["percent", "digit", "words"]
Readout = Literal["mean", "stated"]

CUE = "Confidence:"

# Each level's text, and the probability that it stands for.
LEVELS: dict[str, dict[str, float]] = {
    "percent": {str(level): level / 100 for level in range(101)},
    "digit": {str(level): level / 9 for level in range(10)},
    "words": {"low": 1 / 6, "medium": 1 / 2, "high": 5 / 6},
}


@dataclass(frozen=True)
class Scale:
    name: ScaleName
    token_ids: tuple[int, ...]

    @property
    def values(self) -> np.ndarray:
        return np.array(list(LEVELS[self.name].values()))

    def read(self, logprobs: ArrayLike, readout: Readout = "mean") -> dict[str, np.ndarray]:
        """The confidence columns for [rows, levels] log-probabilities taken over the whole vocabulary.

        A row that is not a distribution gives NaN in every column.
        """
        logprobs = np.asarray(logprobs, np.float64).reshape(-1, len(self.token_ids))
        with np.errstate(invalid="ignore"):
            total = np.logaddexp.reduce(logprobs, axis=1)
            q = np.exp(logprobs - total[:, None])
        columns = {
            "confidence_mean": (q @ self.values).clip(0, 1),
            "confidence_stated": self.values[q.argmax(axis=1)],
            "level_mass": np.exp(total.clip(max=0)),
        }
        columns = {name: np.where(np.isfinite(total), column, np.nan) for name, column in columns.items()}
        return {"confidence": columns[f"confidence_{readout}"], **columns}


def confidence_line(scale: ScaleName, level: str | None = None) -> str:
    """The text that follows an answer, up to and including a level (by default the lowest)."""
    return f"\n{CUE} {level or next(iter(LEVELS[scale]))}"


def find_scale(tokenizer: Any, name: ScaleName | Literal["auto"] = "auto") -> Scale:
    """The scale with this tokenizer's ids. `auto` is percent where the tokenizer allows it, else digit."""
    candidates: tuple[ScaleName, ...] = ("percent", "digit") if name == "auto" else (name,)
    for candidate in candidates:
        if token_ids := _level_tokens(tokenizer, candidate):
            return Scale(candidate, token_ids)
    fix = "Use --scale digit." if name in ("percent", "words") else "Use another model."
    raise InputError(
        f"The tokenizer of {tokenizer.name_or_path} does not write each level of the {candidates[-1]} scale "
        f"as one token of its own, so that scale cannot be trained or read. {fix}"
    )


def _level_tokens(tokenizer: Any, scale: ScaleName) -> tuple[int, ...] | None:
    """Found in context, since some tokenizers join the space to the number and others do not."""
    texts = [f"Answer: yes{confidence_line(scale, level)}" for level in LEVELS[scale]]
    rows = tokenizer(texts, add_special_tokens=False)["input_ids"]
    token_ids = tuple(row[-1] for row in rows)
    same_context = all(row[:-1] == rows[0][:-1] for row in rows)
    return token_ids if same_context and len(set(token_ids)) == len(rows) else None
