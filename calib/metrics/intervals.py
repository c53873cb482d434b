"""95% intervals: the bootstrap over questions, and the exact one of a share.

Each metric is a function of a few sums, so all resamples are one matrix product: how often each
block of questions was drawn, times the sums of that block.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.metrics.calibration import Floats, Ints, auroc_of_counts, bin_index, checked, headline

Z = 1.96  # standard errors on each side of a 95% interval
RESAMPLES = 1000
# Beyond this, questions go at random into blocks, which are as independent as they were.
MAX_BLOCKS = 1000
# Beyond this, neighbouring confidences share a rank in resamples. The estimate itself stays exact.
MAX_RANKS = 128


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A value between 0 and 1, and what it is in each resample. Those of the same blocks pair up."""

    value: float
    draws: Floats

    def interval(self) -> Interval:
        _, low, high = _around(self.value, self.draws)
        return Interval(self.value, max(low, 0.0), min(high, 1.0))

    def minus(self, other: "Estimate") -> Interval:
        return _around(self.value - other.value, self.draws - other.draws)


Estimates = dict[str, Estimate | None]


def mean_interval(values: ArrayLike, questions: ArrayLike | None = None, seed: int = 0) -> Interval:
    """The mean and its interval. For a paired comparison, pass the differences."""
    x = np.asarray(values, np.float64)
    blocks = assign_folds(questions, x.size, MAX_BLOCKS, seed)
    drawn = draw(int(blocks.max()) + 1, seed)
    return _around(float(x.mean()), drawn @ np.bincount(blocks, x) / (drawn @ np.bincount(blocks)))


def known_interval(values: np.ndarray) -> Interval | None:
    """The mean over questions of what is not NaN, with its interval."""
    known = values[~np.isnan(values)]
    return mean_interval(known) if known.size else None


def share_interval(count: int, total: int, miss: float = 0.05) -> Interval:
    """Clopper and Pearson's interval for independent trials. It misses with probability `miss` at most."""
    from scipy.special import betaincinv

    low = betaincinv(count, total - count + 1, miss / 2) if count else 0
    high = betaincinv(count + 1, total - count, 1 - miss / 2) if count < total else 1
    return Interval(count / total, float(low), float(high))


def metric_intervals(
    confidence: ArrayLike,
    correct: ArrayLike,
    questions: ArrayLike | None = None,
    *,
    bins: int = 10,
    seed: int = 0,
) -> dict[str, Interval | None]:
    """The headline metrics. Rows with the same entry in `questions` are resampled together."""
    estimates = estimate_metrics(confidence, correct, questions, bins=bins, seed=seed)
    return {name: estimate and estimate.interval() for name, estimate in estimates.items()}


def estimate_metrics(
    confidence: ArrayLike,
    correct: ArrayLike,
    questions: ArrayLike | None = None,
    *,
    bins: int = 10,
    seed: int = 0,
) -> Estimates:
    """The headline metrics with their resamples. The same `questions` and seed give the same resamples."""
    p, y = checked(confidence, correct)
    blocks = assign_folds(questions, p.size, MAX_BLOCKS, seed)
    count = int(blocks.max()) + 1
    edges = np.unique(p)
    if edges.size > MAX_RANKS:
        edges = np.unique(np.sort(p)[np.linspace(0, p.size - 1, MAX_RANKS).astype(np.int64)])
    ranks = np.searchsorted(edges, p)
    right, wrong = (draw(count, seed) @ _tally(blocks, ranks, (count, edges.size), w) for w in (y, 1 - y))
    ece, brier = pooled_errors([error_sums(p, y, blocks, count, bins)], seed)
    draws = {
        "accuracy": right.sum(1) / (right + wrong).sum(1),
        "ece": ece.draws,
        "auroc": auroc_of_counts(right, wrong),
        "brier": brier.draws,
    }
    values = headline(p, y, bins)
    return {name: None if value is None else Estimate(value, draws[name]) for name, value in values.items()}


def summarised(estimates: Estimates) -> dict[str, Any]:
    """As a summary has them: each value under its name, and their `intervals`."""
    values = {name: estimate and estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: each and each.interval()[1:] for name, each in estimates.items()}}


def differences(before: Estimates, after: Estimates) -> dict[str, Interval | None]:
    """After minus before, for estimates of the same rows in the same order."""
    return {name: new.minus(old) if (new := after[name]) and old else None for name, old in before.items()}


def error_sums(p: Floats, y: Floats, blocks: Ints, count: int, bins: int) -> Floats:
    """For each of `count` blocks: its rows, its squared error, and each bin's gap."""
    gaps = _tally(blocks, bin_index(p, bins), (count, bins), p - y)
    return np.column_stack([np.bincount(blocks, None, count), np.bincount(blocks, (p - y) ** 2, count), gaps])


def pooled_errors(parts: Sequence[Floats], seed: int = 0) -> tuple[Estimate, Estimate]:
    """ECE and Brier from the `error_sums` of parts that are binned apart and weigh as many as their rows."""
    sums = np.stack(parts)  # [part, block, sum]

    def errors(weights: Floats) -> Floats:
        totals = weights @ sums
        return np.stack([np.abs(totals[..., 2:]).sum(-1), totals[..., 1]]).sum(1) / totals[..., 0].sum(0)

    values, draws = errors(np.ones((1, sums.shape[1]))), errors(draw(sums.shape[1], seed))
    return Estimate(values[0].item(), draws[0]), Estimate(values[1].item(), draws[1])


def assign_folds(questions: ArrayLike | None, rows: int, folds: int, seed: int) -> Ints:
    """Each row's fold. Whole questions go to the folds evenly and at random. None: a question a row."""
    index = np.arange(rows) if questions is None else np.unique(questions, return_inverse=True)[1]
    return np.random.default_rng(seed).permutation(int(index.max()) + 1)[index] % folds


@lru_cache(maxsize=2)
def draw(blocks: int, seed: int) -> Floats:
    """How often each block is drawn: [resample, block]."""
    picks = np.random.default_rng(seed).integers(blocks, size=(RESAMPLES, blocks))
    return _tally(np.arange(RESAMPLES)[:, None], picks, (RESAMPLES, blocks))


def _tally(row: Ints, column: Ints, shape: tuple[int, int], weights: Floats | None = None) -> Floats:
    """The weights summed, or the entries counted, in each cell of a grid."""
    sums = np.bincount((row * shape[1] + column).ravel(), weights, shape[0] * shape[1])
    return sums.reshape(shape).astype(np.float64)


def _around(value: float, draws: Floats) -> Interval:
    # Centred on the estimate: resampling adds noise that ECE counts as error, which can lift
    # a plain percentile interval clear of the value that it describes.
    low, middle, high = np.nanpercentile(draws, [2.5, 50, 97.5])
    return Interval(value, value + float(low - middle), value + float(high - middle))
