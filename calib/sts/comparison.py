"""Raw, temperature-scaled and bias-fitted confidences side by side, on one set of unseen records."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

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


def fit_methods(records: Records, fit: Fit) -> dict[str, Calibration]:
    """The three that are compared, given the temperatures fitted on `records`."""
    return {
        "raw": Calibration.identity(records.block_size),
        "sts": fit.calibration,
        "bias": fit_biases(records),
    }


def apply(methods: Mapping[str, Calibration], records: Records) -> dict[str, Floats]:
    return {name: calibration.confidence(records.logits) for name, calibration in methods.items()}


def cross_validate(records: Records, like: Fit) -> dict[str, Floats]:
    """Each method's confidences, every record's from a fit on the other folds."""
    fold = runs(len(records)) % FOLDS
    confidences: dict[str, Floats] = {}
    for held_out in (fold == index for index in range(FOLDS)):
        rest = records.take(~held_out)
        methods = fit_methods(rest, fit_temperatures(rest, like.grid, like.bins))
        for name, confidence in apply(methods, records.take(held_out)).items():
            confidences.setdefault(name, np.empty_like(records.logits))[:, held_out] = confidence
    return confidences


def compare(
    records: Records, confidences: Mapping[str, Floats], bins: int = BINS, rates: StepRates = DEFAULT_RATES
) -> Comparison:
    with ThreadPoolExecutor() as pool:
        scoring = pool.map(lambda confidence: score(records, confidence, bins), confidences.values())
        replaying = pool.map(lambda confidence: replay(records, confidence, rates), confidences.values())
    scores = dict(zip(confidences, scoring, strict=True))
    changes = {method: change(scores["raw"], each) for method, each in scores.items() if method != "raw"}
    return Comparison(len(records), scores, changes, dict(zip(confidences, replaying, strict=True)))
