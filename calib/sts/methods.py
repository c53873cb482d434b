"""The confidences that `sts` compares: its own methods, and two references for what there was to win."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calib.metrics.calibration import Floats
from calib.sts.bias import fit_biases, fit_shared_scale
from calib.sts.calibration import Calibration
from calib.sts.judgement import runs
from calib.sts.records import Records
from calib.sts.replay import sample_of

FOLDS = 5

Calibrate = Callable[[Records], Calibration]


class Calibrator(NamedTuple):
    """A map of the drafter's logits. `fit` is given the records and the search for their temperatures."""

    label: str
    fit: Callable[[Records, Calibrate], Calibration]


class Reference(NamedTuple):
    """Confidences that come from the judged records alone, or None where those do not allow them."""

    label: str
    confidence: Callable[[Records], Floats | None]


def out_of_fold(records: Records, fit: Calibrate) -> Floats:
    """Every record's confidences from a fit on the other folds."""
    fold, confidence = runs(len(records)) % FOLDS, np.empty_like(records.logits)
    for held_out in (fold == index for index in range(FOLDS)):
        confidence[:, held_out] = fit(records.take(~held_out)).confidence(records.logits[:, held_out])
    return confidence


def engine_estimate(records: Records) -> Floats | None:
    """An engine refits as it serves, so it learns from the very traffic that it is judged on."""
    if records.top_log_odds is None:
        return None
    signals = replace(records, logits=records.top_log_odds, top_log_odds=None)
    return out_of_fold(signals, lambda rest: fit_shared_scale(rest.take(sample_of(rest))))


def perfect_confidence(records: Records) -> Floats:
    return (np.arange(records.block_size)[:, None] < records.accepted).astype(np.float64)


METHODS = {
    "raw": Calibrator("raw", lambda records, _: Calibration.identity(records.block_size)),
    "sts": Calibrator("STS", lambda records, search: search(records)),
    "bias": Calibrator("scale and bias", lambda records, _: fit_biases(records)),
}
REFERENCES = {
    "engine_estimate": Reference("engines' estimate", engine_estimate),
    "perfect": Reference("perfect", perfect_confidence),
}
LABELS = {name: each.label for name, each in (METHODS | REFERENCES).items()}
