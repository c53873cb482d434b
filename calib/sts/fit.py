"""Sequential Temperature Scaling: each position's temperature, from left to right, by grid search."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calib.metrics.calibration import Floats, ece
from calib.metrics.recalibration import sigmoid
from calib.sts.calibration import Calibration, survival
from calib.sts.records import Records

BINS = 20


@dataclass(frozen=True)
class Grid:
    """`size` log-spaced temperatures, and 1."""

    min: float = 0.05
    max: float = 20.0
    size: int = 256

    @property
    def points(self) -> Floats:
        low, high, index = math.log10(self.min), math.log10(self.max), np.arange(self.size)
        step = (high - low) / (self.size - 1)
        # Stepping from the nearer end, as torch.logspace does, gives DeepSpec's points to the last bit.
        powers = np.where(index < self.size // 2, low + step * index, high - step * index[::-1])
        return np.union1d(10**powers, [1.0])

    def slices(self, count: int) -> list[Floats]:
        """At most `count` runs of points, none too short to fill the processor's vectors."""
        return np.array_split(self.points, max(1, min(count, self.points.size // 16)))


@dataclass(frozen=True)
class Fit:
    """The positions settled so far, each as its ECE at every point of the grid."""

    grid: Grid = Grid()
    bins: int = BINS
    curves: list[Floats] = field(default_factory=list)

    @property
    def temperatures(self) -> list[float]:
        # The points rise and argmin takes the first, so a tie goes to the smallest.
        return [float(self.grid.points[curve.argmin()]) for curve in self.curves]

    @property
    def calibration(self) -> Calibration:
        return Calibration.of_temperatures(self.temperatures)

    def as_file(self, records: Records, sources: Sequence[str]) -> dict[str, Any]:
        """The content of calibration.json: DeepSpec's keys, then SGLang's."""
        before = [
            ece(chances[records.lengths > k], records.accepted[records.lengths > k] > k, self.bins)
            for k, chances in enumerate(survival(sigmoid(records.logits)))
        ]
        after = [float(curve.min()) for curve in self.curves]
        return {
            "temperatures": self.temperatures,
            "block_size": records.block_size,
            "num_bins": self.bins,
            "grid": vars(self.grid),
            "num_records": len(records),
            "sources": list(sources),
            "cumulative_ece_before": before,
            "cumulative_ece_after": after,
            "dataset": ",".join(sources),
            "num_samples": len(records),
            "ece_before": before,
            "ece_after": after,
        }


def score_slice(
    records: Records, settled: Sequence[float], candidates: Sequence[float] | Floats, bins: int = BINS
) -> Floats:
    """The ECE of the position after the `settled` temperatures, for each candidate temperature."""
    earlier = np.ones(len(records))
    for logits, temperature in zip(records.logits, settled, strict=False):
        earlier *= sigmoid(logits / temperature)
    return _score(records, len(settled), earlier, candidates, bins)


def score_trial(config: dict[str, Any], shared: tuple[Records, int]) -> dict[str, Any]:
    """`score_slice` for a worker that holds the records and the number of bins."""
    records, bins = shared
    curve = score_slice(records, config["settled"], config["candidates"], bins)
    return {"curve": curve, "ece": curve.min(), "temperature": config["candidates"][curve.argmin()]}


def fit_temperatures(records: Records, grid: Grid | None = None, bins: int = BINS) -> Fit:
    fit, earlier = Fit(grid or Grid(), bins), np.ones(len(records))
    slices = fit.grid.slices(os.cpu_count() or 1)
    with ThreadPoolExecutor(len(slices)) as pool:
        for position, logits in enumerate(records.logits):
            scores = [pool.submit(_score, records, position, earlier, each, bins) for each in slices]
            fit.curves.append(np.concatenate([score.result() for score in scores]))
            earlier *= sigmoid(logits / fit.temperatures[-1])
    return fit


def _score(
    records: Records, position: int, earlier: Floats, candidates: Sequence[float] | Floats, bins: int
) -> Floats:
    from calib.sts.kernel import bin_gaps

    reach = records.lengths > position
    if not reach.any():
        # Nothing speaks for a change, as in a fold that lacks the longest records.
        return np.abs(np.log(candidates))
    labels = (records.accepted[reach] > position).astype(np.float64)
    scales = 1 / np.asarray(candidates, np.float64)
    gaps = bin_gaps(records.logits[position][reach], earlier[reach], labels, scales, bins)
    return np.abs(gaps).sum(axis=1) / labels.size
