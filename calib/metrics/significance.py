"""Significance tests: between two sets of values, and between two methods on the same questions."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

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
    from scipy import stats

    x, y = np.asarray(first, float), np.asarray(second, float)
    if min(x.size, y.size) < 2:
        return Unpaired(None, None, None)
    ranks = float(stats.mannwhitneyu(x, y, alternative="greater").pvalue)
    spread = np.sqrt((x.size * x.var() + y.size * y.var()) / (x.size + y.size - 2))
    if not np.ptp(x) and not np.ptp(y):
        return Unpaired(ranks, None, None)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # one side may be constant
        welch = stats.ttest_ind(x, y, equal_var=False, alternative="greater")
    return Unpaired(ranks, float(welch.pvalue), float((x.mean() - y.mean()) / spread))


def compare_paired(first: ArrayLike, second: ArrayLike) -> Paired:
    """Pairs with a NaN are left out."""
    from scipy.special import stdtr  # scipy.stats would add a second to a small vote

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


def _wilcoxon(gaps: np.ndarray) -> float:
    """Right-or-wrong gaps are few and all tied in size, where scipy approximates, or is slow to be exact."""
    if gaps.size > MOST_EXACT_PAIRS:
        from scipy import stats

        return float(stats.wilcoxon(gaps, method="asymptotic").pvalue)
    _, size, ties = np.unique(np.abs(gaps), return_inverse=True, return_counts=True)
    doubled_ranks = (2 * ties.cumsum() - ties + 1)[size]
    chance = np.zeros(doubled_ranks.sum() + 1)  # of each rank sum, when every sign is a coin toss
    chance[0] = 1
    for rank in doubled_ranks:
        chance = (chance + np.roll(chance, rank)) / 2
    lesser = min(doubled_ranks[gaps > 0].sum(), doubled_ranks[gaps < 0].sum())
    return min(1.0, 2 * float(chance[: lesser + 1].sum()))
