"""The best of a sweep's cells, and how well choosing so holds up on other questions."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from calib.errors import InputError
from calib.metrics.intervals import assign_folds
from calib.metrics.significance import paired_interval
from calib.report.blocks import Section
from calib.storage import plain
from calib.voting.cells import Sums, accuracy
from calib.voting.report.sweep import sweep_section
from calib.voting.rules import Cdg, vote
from calib.voting.sample_set import SampleSet, known_mean
from calib.voting.search import GridSearch, OptunaSearch, Results
from calib.voting.weights import Weights

TYPICAL_STEP = np.array([0.5, 10, 10])  # makes distances in alpha, beta and position comparable


class Sweep:
    """Every model that can be swept. Trials count each cell's right answers in all of `sums`."""

    def __init__(self, sample_sets: Sequence[SampleSet], folds: int = 5, seed: int = 0) -> None:
        by_system: dict[str, list[SampleSet]] = {}
        self.skipped: list[str] = []
        for sample_set in sample_sets:
            if "gain" in sample_set.features and (sample_set.verdict >= 0).any():
                by_system.setdefault(sample_set.system, []).append(sample_set)
            else:
                self.skipped.append(sample_set.name)
        if not by_system:
            raise InputError(
                "A sweep needs answers with `gold` or `correct`. Add either, or name it with --column."
                if any("gain" in sample_set.features for sample_set in sample_sets)
                else "A sweep needs the column `token_confidence`. `calib generate --mode reasoning` "
                "records it."
            )
        self.models = [ModelSweep.of(own, folds, seed) for own in by_system.values()]
        self.sums = [sums for model in self.models for sums in model.sums]

    @property
    def fingerprint(self) -> str:
        """Of all that decides a trial's result."""
        return hashlib.sha256(b"".join(map(bytes, self.sums))).hexdigest()[:8]

    def conclude(
        self, search: GridSearch | OptunaSearch, results: Results, preset: str | None = None
    ) -> tuple[pa.Table, dict[str, Any], Section]:
        """From the trials' results: the table of cells, the summary and the report."""
        cells, weights = search.cells(results), Weights(preset=preset)
        by_set = map(np.concatenate, zip(*(metrics["counts"] for _, metrics in results), strict=True))
        models: list[dict[str, Any]] = []
        tables = []
        for model in self.models:
            counts = [next(by_set) for _ in model.sample_sets]
            known = weights.preset_for(model.sample_sets[0])
            judged = model.judge(cells, counts, Cdg(beta=known.beta) if known else Cdg())
            models.append(judged | {"suggested_beta": known.suggested_beta if known else None})
            tables.append(model.table(cells, counts))
        summary = {
            "search": search.name,
            "cells": search.size,
            "trials": search.trials,
            "groups": [group for model in models for group in model.pop("groups")],
            "models": models,
            "skipped": self.skipped,
        }
        return pa.concat_tables(tables), summary, sweep_section(plain(summary), tables)


@dataclass
class ModelSweep:
    """The sample sets of one model. Each data set is held out in turn; a lone one is split into folds."""

    sample_sets: list[SampleSet]
    sums: list[Sums]

    @classmethod
    def of(cls, sample_sets: Sequence[SampleSet], folds: int = 5, seed: int = 0) -> "ModelSweep":
        count = folds if len(sample_sets) == 1 else 1
        return cls(
            list(sample_sets),
            [
                Sums(sample_set, assign_folds(None, len(sample_set.question_ids), count, seed))
                for sample_set in sample_sets
            ],
        )

    def judge(self, cells: np.ndarray, counts: Sequence[np.ndarray], prior: Cdg) -> dict[str, Any]:
        """The best cell, and the accuracy of choosing so on other questions. `counts` is by sample set.

        Of equally good cells, the nearest to `prior` is taken: 30 questions leave many tied.
        """
        distance = (np.abs(cells - np.array(prior)) / TYPICAL_STEP).sum(1)

        def best(totals: np.ndarray) -> int:
            return int(np.lexsort((distance, -np.nan_to_num(accuracy(totals))))[0])

        everything = np.sum([one.sum(1) for one in counts], 0)  # [cell, (right, graded)]
        chosen = best(everything)
        groups, held_out, majority = [], [], []
        for sample_set, sums, count in zip(self.sample_sets, self.sums, counts, strict=True):
            others = [everything - count[:, fold] for fold in range(count.shape[1])]
            verdicts = sums.verdicts(cells[[best(rest) for rest in others]])  # [fold, question]
            verdicts[[not rest[:, 1].any() for rest in others]] = np.nan  # nothing to choose on
            held_out.append(verdicts[sums.fold, np.arange(sums.fold.size)])
            majority.append(vote(sample_set, "majority").correct)
            own = best(count.sum(1))
            groups.append(
                {
                    "name": sample_set.name,
                    "model": sample_set.model,
                    "dataset": sample_set.dataset,
                    "scorer": sample_set.scorer,
                }
                | _outcome(cells[own], count[own].sum(0), held_out[-1], majority[-1])
            )
        return {
            "name": self.sample_sets[0].system,
            "model": self.sample_sets[0].model,
            "datasets": [sample_set.dataset for sample_set in self.sample_sets],
            "held_out_by": "data set" if len(self.sample_sets) > 1 else "fold of questions",
            "tied_cells": int((accuracy(everything) == accuracy(everything[chosen])).sum()),
            **_outcome(cells[chosen], everything[chosen], np.concatenate(held_out), np.concatenate(majority)),
            "groups": groups,
        }

    def table(self, cells: np.ndarray, counts: Sequence[np.ndarray]) -> pa.Table:
        """A row for each data set and cell."""
        return pa.concat_tables(
            pa.table(
                {
                    name: pa.repeat(pa.scalar(getattr(sample_set, name), pa.string()), len(cells))
                    for name in ("model", "dataset", "scorer")
                }
                | dict(zip(Cdg._fields, cells.T, strict=True))
                | {
                    "accuracy": pa.array(accuracy(count.sum(1)), from_pandas=True),
                    "questions": count[..., 1].sum(1),
                }
            )
            for sample_set, count in zip(self.sample_sets, counts, strict=True)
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
        "held_out_minus_majority": paired_interval(held_out - majority),
    }
