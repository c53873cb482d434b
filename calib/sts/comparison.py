"""Raw, temperature-scaled and bias-fitted confidences side by side, on one set of unseen records."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from calib.metrics.calibration import Floats
from calib.sts.bias import fit_biases
from calib.sts.calibration import Calibration
from calib.sts.fit import BINS, Fit, fit_temperatures
from calib.sts.judgement import Change, Score, change, runs, score
from calib.sts.records import Records
from calib.sts.replay import DEFAULT_RATES, Replay, StepRates, replay

FOLDS = 5


@dataclass
class Comparison:
    """Each field is by method: raw, sts and bias. Raw has no change."""

    size: int
    scores: dict[str, Score]
    changes: dict[str, Change]
    replays: dict[str, Replay]

    def summary(self) -> dict[str, object]:
        return {
            "n": self.size,
            **{
                method: each.summary() | (self.changes[method].summary() if method in self.changes else {})
                for method, each in self.scores.items()
            },
            "simulated": {method: asdict(each) for method, each in self.replays.items()},
        }


class Judged(NamedTuple):
    score: Score
    replay: Replay


def judge(records: Records, confidence: Floats, bins: int = BINS, rates: StepRates = DEFAULT_RATES) -> Judged:
    return Judged(score(records, confidence, bins), replay(records, confidence, rates))


def compare(size: int, judged: Mapping[str, Judged]) -> Comparison:
    """`judged` is by method, all on the same `size` records."""
    scores = {method: each.score for method, each in judged.items()}
    changes = {method: change(scores["raw"], each) for method, each in scores.items() if method != "raw"}
    return Comparison(size, scores, changes, {method: each.replay for method, each in judged.items()})


def compare_folds(records: Records, like: Fit, rates: StepRates = DEFAULT_RATES) -> Comparison:
    confidences = cross_validate(records, like).items()
    return compare(len(records), {name: judge(records, each, like.bins, rates) for name, each in confidences})


def cross_validate(records: Records, like: Fit) -> dict[str, Floats]:
    """Each method's confidences, every record's from a fit on the other folds."""
    fold = runs(len(records)) % FOLDS
    confidences: dict[str, Floats] = {}
    for held_out in (fold == index for index in range(FOLDS)):
        rest = records.take(~held_out)
        methods = {
            "raw": Calibration.identity(records.block_size),
            "sts": fit_temperatures(rest, like.grid, like.bins).calibration,
            "bias": fit_biases(rest),
        }
        for name, calibration in methods.items():
            confidence = calibration.confidence(records.logits[:, held_out])
            confidences.setdefault(name, np.empty_like(records.logits))[:, held_out] = confidence
    return confidences
