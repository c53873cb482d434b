"""The best of a sweep's cells, and how well choosing so holds up on other questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calib.metrics.intervals import deal
from calib.metrics.significance import compare_paired
from calib.voting.cells import Sums, accuracy
from calib.voting.poll import Poll, known_mean
from calib.voting.rules import Cdg, vote
from calib.voting.studies import known_interval

TYPICAL_STEP = np.array([0.5, 10, 10])  # makes distances in alpha, beta and position comparable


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
        "held_out_test": compare_paired(held_out, majority)._asdict(),
    }
