"""CDG's accuracy in many cells (alpha, beta, position) at once, and how well the best cell holds up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calib.metrics.intervals import deal
from calib.metrics.significance import compare_paired
from calib.voting.poll import Poll, known_mean, ratio
from calib.voting.rules import Cdg, Tally, cdg_score, vote, voters
from calib.voting.studies import known_interval

CHUNK_SCORES = 1 << 18
TYPICAL_STEP = np.array([0.5, 10, 10])  # makes distances in alpha, beta and position comparable


class Sums:
    """A poll's sums for each candidate. A cell costs a few operations on these, however many traces."""

    def __init__(self, poll: Poll, fold: np.ndarray) -> None:
        self.tally = tally = Tally(poll, voters(poll, "cdg"))
        self.positions = np.array(poll.positions)
        self.means = tally.total(poll.features["mean"])
        self.gains = np.array([tally.total(gain) for gain in poll.features["gain"].T])  # [position, slot]
        self.verdict = poll.verdict[tally.candidates]
        self.without_winner = poll.verdict_without_winner("mean")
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


@dataclass
class Sweep:
    """The polls of one model. Each data set is held out in turn; a lone one is split into folds."""

    polls: list[Poll]
    sums: list[Sums]

    @classmethod
    def of(cls, polls: Sequence[Poll], folds: int = 5, seed: int = 0) -> "Sweep":
        piles = folds if len(polls) == 1 else 1
        return cls(
            list(polls), [Sums(poll, deal(None, len(poll.question_ids), piles, seed)) for poll in polls]
        )

    def judge(self, cells: np.ndarray, counts: Sequence[np.ndarray], prior: Cdg) -> dict[str, Any]:
        """The best cell, and the accuracy of choosing so on other questions. `counts` is by poll.

        Of equally good cells, the nearest to `prior` is taken: 30 questions leave many tied.
        """
        distance = (np.abs(cells - np.array(prior)) / TYPICAL_STEP).sum(1)

        def best(totals: np.ndarray) -> int:
            return int(np.lexsort((distance, -np.nan_to_num(accuracy(totals))))[0])

        everything = np.sum([one.sum(1) for one in counts], 0)  # [cell, (right, graded)]
        chosen = best(everything)
        groups, held_out, majority = [], [], []
        for poll, sums, count in zip(self.polls, self.sums, counts, strict=True):
            others = [everything - count[:, fold] for fold in range(count.shape[1])]
            verdicts = sums.verdicts(cells[[best(rest) for rest in others]])  # [fold, question]
            verdicts[[not rest[:, 1].any() for rest in others]] = np.nan  # nothing to choose on
            held_out.append(verdicts[sums.fold, np.arange(sums.fold.size)])
            majority.append(vote(poll, "majority").correct)
            own = best(count.sum(1))
            groups.append(
                {"name": poll.name, "model": poll.model, "dataset": poll.dataset, "scorer": poll.scorer}
                | _outcome(cells[own], count[own].sum(0), held_out[-1], majority[-1])
            )
        return {
            "name": self.polls[0].system,
            "model": self.polls[0].model,
            "datasets": [poll.dataset for poll in self.polls],
            "held_out_by": "data set" if len(self.polls) > 1 else "fold of questions",
            "tied_cells": int((accuracy(everything) == accuracy(everything[chosen])).sum()),
            **_outcome(cells[chosen], everything[chosen], np.concatenate(held_out), np.concatenate(majority)),
            "groups": groups,
        }

    def table(self, cells: np.ndarray, counts: Sequence[np.ndarray]) -> pa.Table:
        """A row for each data set and cell."""
        return pa.concat_tables(
            pa.table(
                {
                    name: pa.repeat(pa.scalar(getattr(poll, name), pa.string()), len(cells))
                    for name in ("model", "dataset", "scorer")
                }
                | dict(zip(Cdg._fields, cells.T, strict=True))
                | {
                    "accuracy": pa.array(accuracy(count.sum(1)), from_pandas=True),
                    "questions": count[..., 1].sum(1),
                }
            )
            for poll, count in zip(self.polls, counts, strict=True)
        )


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


def _outcome(
    cell: np.ndarray, counts: np.ndarray, held_out: np.ndarray, majority: np.ndarray
) -> dict[str, Any]:
    return {
        "questions": majority.size,
        "best": Cdg(*cell.tolist())._asdict(),
        "best_accuracy": float(accuracy(counts)),
        "held_out_accuracy": float(known_mean(held_out)),
        "majority_accuracy": float(known_mean(majority)),
        "held_out_minus_majority": known_interval(held_out - majority),
        "wilcoxon_p": compare_paired(held_out, majority).wilcoxon_p,
    }
