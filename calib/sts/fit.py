"""Sequential Temperature Scaling: each position's temperature, from left to right, by grid search."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.metrics.calibration import Floats, ece
from calib.metrics.recalibration import sigmoid
from calib.sts.calibration import Calibration, survival
from calib.sts.records import Records

BINS = 20

GridSlice = dict[str, Any]  # the configuration of a trial: some candidates for one position
Scored = list[tuple[GridSlice, dict[str, Any]]]
NextRound = Callable[[Scored], list[GridSlice]]
# Calls `score_trial` on each round's trials until a round is empty, and gives all results in order.
RunRounds = Callable[["SliceScorer", NextRound], Scored]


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
class TemperatureFit:
    grid: Grid
    bins: int
    curves: Floats  # the ECE, as [settled position, point of the grid]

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


class SliceScorer:
    """Holds the records, and their survival under the last temperatures that it was given."""

    def __init__(self, records: Records, bins: int = BINS) -> None:
        self.records, self.bins = records, bins
        self._last: tuple[list[float], Floats] | None = None

    def curve(self, settled: list[float], candidates: Sequence[float] | Floats) -> Floats:
        """The ECE of the position after the `settled` temperatures, for each candidate temperature."""
        from calib.sts.kernel import bin_gaps

        records, position = self.records, len(settled)
        reach = records.lengths > position
        if not reach.any():
            # Nothing speaks for a change, as in a fold that lacks the longest records.
            return np.abs(np.log(candidates))
        labels = (records.accepted[reach] > position).astype(np.float64)
        scales, earlier = 1 / np.asarray(candidates, np.float64), self._survival(settled)[reach]
        gaps = bin_gaps(records.logits[position][reach], earlier, labels, scales, self.bins)
        return np.abs(gaps).sum(axis=1) / labels.size

    def _survival(self, settled: list[float]) -> Floats:
        last = self._last
        known, chances = (
            last if last and last[0] == settled[: len(last[0])] else ([], np.ones(len(self.records)))
        )
        for position in range(len(known), len(settled)):
            chances = chances * sigmoid(self.records.logits[position] / settled[position])
        self._last = settled, chances
        return chances


def score_trial(trial: GridSlice, scorer: SliceScorer) -> dict[str, Any]:
    curve = scorer.curve(trial["settled"], trial["candidates"])
    return {"curve": curve, "ece": curve.min(), "temperature": trial["candidates"][curve.argmin()]}


def run_in_threads(scorer: SliceScorer, next_round: NextRound) -> Scored:
    scored: Scored = []
    with ThreadPoolExecutor() as pool:
        while trials := next_round(scored):
            scored += zip(trials, pool.map(lambda trial: score_trial(trial, scorer), trials), strict=True)
    return scored


def fit_temperatures(
    records: Records,
    grid: Grid | None = None,
    bins: int = BINS,
    *,
    slices: int | None = None,
    run_rounds: RunRounds = run_in_threads,
) -> TemperatureFit:
    """A round settles one position, in at most `slices` trials: by default one for each core."""
    grid = grid or Grid()

    def settle(scored: Scored) -> TemperatureFit:
        scores = np.array([value for _, result in scored for value in result["curve"]])
        return TemperatureFit(grid, bins, scores.reshape(-1, grid.points.size))

    def next_round(scored: Scored) -> list[GridSlice]:
        settled = settle(scored).temperatures
        if len(settled) == records.block_size:
            return []
        return [
            {"position": len(settled) + 1, "settled": settled, "candidates": points.tolist()}
            for points in grid.slices(slices or os.cpu_count() or 1)
        ]

    return settle(run_rounds(SliceScorer(records, bins), next_round))
