"""Significance tests: between two sets of values, and between two methods on the same questions.

They are built on scipy's distribution functions: importing scipy.stats takes longer than a small vote.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtr

MOST_EXACT_PAIRS = 200


class Unpaired(NamedTuple):
    """One-sided p-values for "the first is greater". None where a test is undefined."""

    mann_whitney_p: float | None
    welch_p: float | None
    cohens_d: float | None


class Paired(NamedTuple):
    """Two-sided p-values, with one pair a question. None where a test is undefined."""

    wins: int
    ties: int
    losses: int
    difference: float | None
    wilcoxon_p: float | None
    paired_t_p: float | None
    cohens_d: float | None  # the mean difference over its standard deviation


def compare_unpaired(first: ArrayLike, second: ArrayLike) -> Unpaired:
    x, y = np.asarray(first, float), np.asarray(second, float)
    if min(x.size, y.size) < 2:
        return Unpaired(None, None, None)
    if not np.ptp(x) and not np.ptp(y):
        return Unpaired(_mann_whitney(x, y), None, None)
    sizes, variances = np.array([x.size, y.size]), np.array([x.var(ddof=1), y.var(ddof=1)])
    gap, errors = x.mean() - y.mean(), variances / sizes
    freedom = errors.sum() ** 2 / (errors**2 / (sizes - 1)).sum()
    return Unpaired(
        mann_whitney_p=_mann_whitney(x, y),
        welch_p=float(stdtr(freedom, -gap / np.sqrt(errors.sum()))),
        cohens_d=float(gap / np.sqrt(np.average(variances, weights=sizes - 1))),
    )


def compare_paired(first: ArrayLike, second: ArrayLike) -> Paired:
    """Pairs with a NaN are left out."""
    gaps = np.subtract(first, second, dtype=float)
    gaps = gaps[~np.isnan(gaps)].round(12)  # means of the same outcomes must tie
    counts = int((gaps > 0).sum()), int((gaps == 0).sum()), int((gaps < 0).sum())
    if not gaps.size:
        return Paired(*counts, None, None, None, None)
    if not np.ptp(gaps):
        return Paired(*counts, float(gaps.mean()), _wilcoxon(gaps[gaps != 0]), None, None)
    effect = float(gaps.mean() / gaps.std(ddof=1))
    paired_t_p = float(2 * stdtr(gaps.size - 1, -abs(effect) * np.sqrt(gaps.size)))
    return Paired(*counts, float(gaps.mean()), _wilcoxon(gaps[gaps != 0]), paired_t_p, effect)


def _mann_whitney(x: np.ndarray, y: np.ndarray) -> float | None:
    """The normal approximation, corrected for ties and continuity."""
    ranks = _ranks(np.concatenate([x, y]))
    spread = np.sqrt(x.size * y.size * ranks.var(ddof=1) / ranks.size)
    return float(ndtr((0.5 - (ranks[: x.size] - ranks.mean()).sum()) / spread)) if spread else None


def _wilcoxon(gaps: np.ndarray) -> float:
    """Exact where gaps are few: right-or-wrong gaps all tie in size, which misleads the approximation."""
    ranks = _ranks(np.abs(gaps))
    if gaps.size > MOST_EXACT_PAIRS:
        return float(2 * ndtr(-abs(ranks @ np.sign(gaps)) / np.linalg.norm(ranks)))
    doubled = (2 * ranks).astype(int)
    chance = np.zeros(doubled.sum() + 1)  # of each rank sum, when every sign is a coin toss
    chance[0] = 1
    for rank in doubled:
        chance = (chance + np.roll(chance, rank)) / 2
    lesser = min(doubled[gaps > 0].sum(), doubled[gaps < 0].sum())
    return min(1.0, 2 * float(chance[: lesser + 1].sum()))


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 1; tied values share their mean rank."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - (ties - 1) / 2)[place]
