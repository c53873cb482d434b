"""95% bootstrap intervals over questions.

Each metric is a function of a few sums, so all resamples are one matrix product: how often each
block of questions was drawn, times the sums of that block.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.metrics.calibration import Floats, Ints, auroc_of_counts, bin_index, checked, headline

RESAMPLES = 1000
# Beyond this, questions are dealt at random into blocks, which are as independent as they were.
MAX_BLOCKS = 1000
# Beyond this, neighbouring confidences share a rank in resamples. The estimate itself stays exact.
MAX_RANKS = 128


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean_interval(values: ArrayLike, questions: ArrayLike | None = None, seed: int = 0) -> Interval:
    """The mean and its interval. For a paired comparison, pass the differences."""
    x = np.asarray(values, np.float64)
    blocks = deal(questions, x.size, MAX_BLOCKS, seed)
    drawn = draw(int(blocks.max()) + 1, seed)
    return around(float(x.mean()), drawn @ np.bincount(blocks, x) / (drawn @ np.bincount(blocks)))


def metric_intervals(
    confidence: ArrayLike,
    correct: ArrayLike,
    questions: ArrayLike | None = None,
    *,
    bins: int = 10,
    seed: int = 0,
) -> dict[str, Interval | None]:
    """The headline metrics. Rows with the same entry in `questions` are resampled together."""
    p, y = checked(confidence, correct)
    draws = _resample(p, y, deal(questions, p.size, MAX_BLOCKS, seed), bins, seed)
    intervals: dict[str, Interval | None] = {}
    for name, value in headline(p, y, bins).items():
        if value is None:
            intervals[name] = None
        else:
            _, low, high = around(value, draws[name])
            intervals[name] = Interval(value, max(low, 0.0), min(high, 1.0))
    return intervals


def paired_intervals(
    before: tuple[ArrayLike, ArrayLike],
    after: tuple[ArrayLike, ArrayLike],
    questions: ArrayLike | None = None,
    *,
    bins: int = 10,
    seed: int = 0,
) -> dict[str, Interval | None]:
    """After minus before. Each is (confidence, correct) for the same rows in the same order."""
    sides = checked(*before), checked(*after)
    blocks = deal(questions, sides[0][0].size, MAX_BLOCKS, seed)
    old, new = (headline(p, y, bins) for p, y in sides)
    old_draws, new_draws = (_resample(p, y, blocks, bins, seed) for p, y in sides)
    return {
        name: None
        if (start := old[name]) is None or (end := new[name]) is None
        else around(end - start, new_draws[name] - old_draws[name])
        for name in old
    }


def deal(questions: ArrayLike | None, rows: int, piles: int, seed: int) -> Ints:
    """Each row's pile, when whole questions are shuffled and dealt out. None: a question a row."""
    index = np.arange(rows) if questions is None else np.unique(questions, return_inverse=True)[1]
    return np.random.default_rng(seed).permutation(int(index.max()) + 1)[index] % piles


@lru_cache(maxsize=2)
def draw(blocks: int, seed: int) -> Floats:
    """How often each block is drawn: [resample, block]."""
    picks = np.random.default_rng(seed).integers(blocks, size=(RESAMPLES, blocks))
    return tally(np.arange(RESAMPLES)[:, None], picks, (RESAMPLES, blocks))


def tally(row: Ints, column: Ints, shape: tuple[int, int], weights: Floats | None = None) -> Floats:
    """The weights summed, or the entries counted, in each cell of a grid."""
    sums = np.bincount((row * shape[1] + column).ravel(), weights, shape[0] * shape[1])
    return sums.reshape(shape).astype(np.float64)


def _resample(p: Floats, y: Floats, blocks: Ints, bins: int, seed: int) -> dict[str, Floats]:
    count = int(blocks.max()) + 1
    drawn = draw(count, seed)
    edges = np.unique(p)
    if edges.size > MAX_RANKS:
        edges = np.unique(np.sort(p)[np.linspace(0, p.size - 1, MAX_RANKS).astype(np.int64)])
    ranks = np.searchsorted(edges, p)
    right = drawn @ tally(blocks, ranks, (count, edges.size), y)  # [resample, rank]
    wrong = drawn @ tally(blocks, ranks, (count, edges.size), 1 - y)
    gaps = drawn @ tally(blocks, bin_index(p, bins), (count, bins), p - y)  # [resample, bin]
    rows = (right + wrong).sum(1)
    return {
        "accuracy": right.sum(1) / rows,
        "ece": np.abs(gaps).sum(1) / rows,
        "auroc": auroc_of_counts(right, wrong),
        "brier": drawn @ np.bincount(blocks, (p - y) ** 2) / rows,
    }


def around(value: float, draws: Floats) -> Interval:
    # Centred on the estimate: resampling adds noise that ECE counts as error, which can lift
    # a plain percentile interval clear of the value that it describes.
    low, middle, high = np.nanpercentile(draws, [2.5, 50, 97.5])
    return Interval(value, value + float(low - middle), value + float(high - middle))
