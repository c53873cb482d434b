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

    @classmethod
    def from_flat(cls, logits: Floats, lengths: Ints, accepted: Ints) -> "Records":
        """From all records' logits end to end. Empty records are dropped."""
        lengths, accepted = lengths[lengths > 0], accepted[lengths > 0]
        padded = np.zeros((lengths.max(initial=0), lengths.size))
        padded.T[np.arange(len(padded)) < lengths[:, None]] = logits
        return cls(padded, lengths.astype(np.int64), accepted.astype(np.int64))

    @classmethod
    def join(cls, parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        ends = np.cumsum([0, *map(len, parts)])
        logits = np.zeros((max(part.block_size for part in parts), ends[-1]))
        for part, (start, end) in zip(parts, pairwise(ends), strict=True):
            logits[: part.block_size, start:end] = part.logits
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(logits, lengths, np.concatenate([part.accepted for part in parts]))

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
        return Records(logits, self.lengths[chosen], self.accepted[chosen])

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in (self.logits, self.lengths, self.accepted):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
