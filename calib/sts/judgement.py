"""How well confidences predict acceptance, with intervals, and whether a calibration did better."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calib.metrics.calibration import Floats, Ints, Reliability, auroc, brier, ece, reliability
from calib.metrics.intervals import MAX_BLOCKS, Estimate, Interval, error_sums, pooled_errors
from calib.sts.calibration import survival
from calib.sts.fit import BINS
from calib.sts.records import Records

MIN_RECORDS = 20
# An answer's rounds are alike and lie side by side, so records are resampled, and held out, in runs.
RUN_LENGTH = 32


@dataclass
class PositionScore:
    count: int
    accepted: float
    predicted: float
    ece: float
    brier: float
    auroc: float | None
    reliability: Reliability


@dataclass
class Score:
    """The means weight positions by their counts. Their resamples pair up between scores of one set."""

    positions: list[PositionScore]
    ece: Estimate
    brier: Estimate

    @property
    def ece_mean(self) -> Interval:
        return self.ece.interval()

    @property
    def brier_mean(self) -> Interval:
        return self.brier.interval()

    @property
    def auroc_mean(self) -> float | None:
        defined = [(each.auroc, each.count) for each in self.positions if each.auroc is not None]
        return (
            sum(area * count for area, count in defined) / sum(count for _, count in defined)
            if defined
            else None
        )

    def summary(self) -> dict[str, object]:
        names = ("count", "accepted", "predicted", "ece", "brier", "auroc")
        return {
            **_with_interval("ece_mean", self.ece_mean),
            **_with_interval("brier_mean", self.brier_mean),
            "auroc_mean": self.auroc_mean,
            "positions": [{name: getattr(position, name) for name in names} for position in self.positions],
        }


@dataclass
class Change:
    """Calibrated minus raw, so below 0 is better."""

    ece_mean: Interval
    brier_mean: Interval

    @property
    def verdict(self) -> Literal["helped", "hurt", "no clear change"]:
        # A flat confidence can have a low ECE, so a clearly worse Brier score is never a success.
        if self.ece_mean.low > 0 or self.brier_mean.low > 0:
            return "hurt"
        return "helped" if self.ece_mean.high < 0 else "no clear change"

    def summary(self) -> dict[str, object]:
        return {
            **_with_interval("ece_change", self.ece_mean),
            **_with_interval("brier_change", self.brier_mean),
            "verdict": self.verdict,
        }


def score(records: Records, confidence: Floats, bins: int = BINS) -> Score:
    """How well the survival that `confidence` implies matches the labels."""
    run = runs(len(records))
    positions, sums = [], []
    for position, chances in enumerate(survival(confidence)):
        reach = records.lengths > position
        p, y = chances[reach], (records.accepted[reach] > position).astype(np.float64)
        metrics = ece(p, y, bins), brier(p, y), auroc(p, y), reliability(p, y, bins)
        positions.append(PositionScore(p.size, float(y.mean()), float(p.mean()), *metrics))
        sums.append(error_sums(p, y, run[reach], int(run[-1]) + 1, bins))
    return Score(positions, *pooled_errors(sums))


def change(raw: Score, calibrated: Score) -> Change:
    return Change(calibrated.ece.minus(raw.ece), calibrated.brier.minus(raw.brier))


def runs(size: int) -> Ints:
    """The run of neighbours that each record is in."""
    count = min(max(size // RUN_LENGTH, MIN_RECORDS), MAX_BLOCKS, size)
    return np.arange(size) * count // size


def _with_interval(name: str, interval: Interval) -> dict[str, object]:
    return {name: interval.value, f"{name}_interval": [interval.low, interval.high]}
