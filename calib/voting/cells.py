"""CDG's accuracy in many cells (alpha, beta, position) at once. This is all that a trial imports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calib.voting.rules import Cdg, Tally, cdg_score, voters
from calib.voting.sample_set import SampleSet, known_mean, ratio

CHUNK_SCORES = 1 << 18


class Sums:
    """A sample set's sums for each candidate. A cell costs a few operations on these, however many traces."""

    def __init__(self, sample_set: SampleSet, fold: np.ndarray) -> None:
        self.tally = tally = Tally(sample_set, voters(sample_set, "cdg"))
        self.positions = np.array(sample_set.positions)
        self.means = tally.total(sample_set.features["mean"])
        self.gains = np.array(
            [tally.total(gain) for gain in sample_set.features["gain"].T]
        )  # [position, slot]
        self.verdict = sample_set.verdict[tally.candidates]
        self.without_winner = sample_set.verdict_without_winner("mean")
        self.fold = fold  # [question]

    def __bytes__(self) -> bytes:
        """All that decides a cell's counts."""
        slots = self.means, self.gains, self.tally.counts, self.verdict
        return b"".join(a.tobytes() for a in (*slots, self.tally.sizes, self.without_winner, self.fold))

    def verdicts(self, cells: np.ndarray) -> np.ndarray:
        """[cell, (alpha, beta, position)] to [cell, question]."""
        alpha, beta, position = cells.T[:, :, None]
        gains = self.gains[(position == self.positions).argmax(1)]
        slots = self.tally.winners(cdg_score(self.tally.counts, self.means, gains, alpha, beta))
        verdicts = np.tile(self.without_winner, (len(cells), 1))
        verdicts[:, self.tally.questions] = self.verdict[slots]
        return verdicts

    def counts(self, cells: np.ndarray) -> np.ndarray:
        """[cell, fold, (right, graded)] numbers of questions."""
        member = (self.fold[:, None] == np.arange(self.fold.max() + 1)).astype(float)  # [question, fold]
        step = max(1, CHUNK_SCORES // max(self.means.size, self.fold.size))
        chunks = (self.verdicts(cells[start : start + step]) for start in range(0, len(cells), step))
        counts = [np.stack([(chunk == 1) @ member, (chunk >= 0) @ member], -1) for chunk in chunks]
        return np.concatenate(counts).astype(np.int64)


def grid(alphas: Sequence[float], betas: Sequence[float], positions: Sequence[float]) -> np.ndarray:
    """[cell, (alpha, beta, position)]"""
    return np.stack(np.meshgrid(alphas, betas, positions, indexing="ij"), -1).reshape(-1, 3).astype(float)


def accuracy(counts: np.ndarray) -> np.ndarray:
    return ratio(counts[..., 0], counts[..., 1])


def score_trial(config: dict[str, Any], shared: tuple[list[Sums], np.ndarray]) -> dict[str, Any]:
    """One cell, given by its parameters, or the slab of the grid from `first` up to `last`."""
    all_sums, cells = shared
    cells = cells[config["first"] : config["last"]] if "first" in config else np.array([Cdg(**config)])
    counts = [sums.counts(cells) for sums in all_sums]
    by_cell = known_mean(np.array([accuracy(count.sum(1)) for count in counts]), 0)
    return {"accuracy": float(np.nan_to_num(by_cell).max()), "counts": counts}
