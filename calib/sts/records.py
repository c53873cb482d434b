"""What a drafter claimed about each block of tokens, and how much of the block was accepted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from calib.metrics.calibration import Floats, Ints

MAX_BLOCK_SIZE = 64


@dataclass(frozen=True)
class Records:
    """One record is one proposal. Its labels are a prefix of ones, so their count stands for them."""

    logits: Floats  # [position, record], 0 past a record's end
    lengths: Ints
    accepted: Ints
    # The log-odds of the drafter's likeliest token, shaped like `logits`. None unless every record has them.
    top_log_odds: Floats | None = None

    @classmethod
    def from_flat(
        cls, logits: Floats, lengths: Ints, accepted: Ints, top_log_odds: Floats | None = None
    ) -> "Records":
        """From all records' values end to end. Empty records are dropped."""
        lengths, accepted = lengths[lengths > 0].astype(np.int64), accepted[lengths > 0].astype(np.int64)

        def padded(values: Floats) -> Floats:
            grid = np.zeros((lengths.max(initial=0), lengths.size))
            grid.T[np.arange(len(grid)) < lengths[:, None]] = values
            return grid

        return cls(padded(logits), lengths, accepted, None if top_log_odds is None else padded(top_log_odds))

    @classmethod
    def join(cls, parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        tops = [part.top_log_odds for part in parts if part.top_log_odds is not None]
        return cls(
            _side_by_side([part.logits for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.accepted for part in parts]),
            _side_by_side(tops) if len(tops) == len(parts) else None,
        )

    def __len__(self) -> int:
        return self.lengths.size

    @property
    def block_size(self) -> int:
        return len(self.logits)

    def tried(self, position: int) -> NDArray[np.bool_]:
        """Whose token at this position was put to the test: all before it were accepted."""
        return (self.lengths > position) & (self.accepted >= position)

    def take(self, chosen: NDArray[np.bool_] | Ints) -> "Records":
        logits = np.ascontiguousarray(self.logits[:, chosen])
        tops = None if self.top_log_odds is None else self.top_log_odds[:, chosen]
        return Records(logits, self.lengths[chosen], self.accepted[chosen], tops)

    def digest(self) -> str:
        """Of what decides the temperatures."""
        digest = hashlib.sha256()
        for array in (self.logits, self.lengths, self.accepted):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def _side_by_side(grids: Sequence[Floats]) -> Floats:
    ends = np.cumsum([0, *(grid.shape[1] for grid in grids)])
    joined = np.zeros((max(map(len, grids)), ends[-1]))
    for grid, (start, end) in zip(grids, pairwise(ends), strict=True):
        joined[: len(grid), start:end] = grid
    return joined
