"""Significance tests: between two sets of values, and between two methods on the same questions.

scipy.stats is imported where it is used, since that takes as long as a small vote.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from calib.metrics.intervals import Interval

LEVEL = 0.05
MOST_ENUMERATED = 100_000
DRAWS = 2000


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
    difference: float | None = None
    sign_flip_p: float | None = None  # the test that `paired_interval` inverts
    wilcoxon_p: float | None = None
    paired_t_p: float | None = None
    cohens_d: float | None = None  # the mean difference over its standard deviation


def compare_unpaired(first: ArrayLike, second: ArrayLike) -> Unpaired:
    from scipy import stats

    x, y = np.asarray(first, float), np.asarray(second, float)
    if min(x.size, y.size) < 2 or not np.ptp(np.concatenate([x, y])):
        return Unpaired(None, None, None)
    rank_p = float(stats.mannwhitneyu(x, y, alternative="greater", method="asymptotic").pvalue)
    if not np.ptp(x) and not np.ptp(y):
        return Unpaired(rank_p, None, None)
    moments = [moment for side in (x, y) for moment in (side.mean(), side.std(ddof=1), side.size)]
    welch = stats.ttest_ind_from_stats(*moments, equal_var=False, alternative="greater")
    variance = np.average([x.var(ddof=1), y.var(ddof=1)], weights=[x.size - 1, y.size - 1])
    return Unpaired(rank_p, float(welch.pvalue), float((x.mean() - y.mean()) / np.sqrt(variance)))


def compare_paired(first: ArrayLike, second: ArrayLike) -> Paired:
    """Pairs with a NaN are left out."""
    from scipy import stats

    gaps = _known(np.subtract(first, second, dtype=float))
    wins, ties, losses = (int(which.sum()) for which in (gaps > 0, gaps == 0, gaps < 0))
    if not gaps.size:
        return Paired(wins, ties, losses)
    differing = gaps[gaps != 0]
    # Right-or-wrong gaps all tie in size, which misleads scipy's approximation, and its exact test is slow.
    if _is_enumerable(np.unique(differing, return_counts=True)[1]):
        wilcoxon_p = _sign_flip(np.sign(differing) * stats.rankdata(np.abs(differing)))[1]
    else:
        wilcoxon_p = stats.wilcoxon(differing).pvalue
    result = Paired(wins, ties, losses, float(gaps.mean()), _sign_flip(gaps)[1], float(wilcoxon_p))
    if not np.ptp(gaps):
        return result
    return result._replace(
        paired_t_p=float(stats.ttest_1samp(gaps, 0).pvalue), cohens_d=float(gaps.mean() / gaps.std(ddof=1))
    )


def paired_interval(differences: ArrayLike) -> Interval | None:
    """The mean of the differences that are not NaN. It excludes 0 exactly when `sign_flip_p` is under 0.05.

    A bootstrap is too sure of itself where only a handful of questions differ, and then contradicts the test.
    """
    gaps = _known(np.asarray(differences, float))
    return _sign_flip(gaps)[0] if gaps.size else None


def _known(gaps: np.ndarray) -> np.ndarray:
    return gaps[~np.isnan(gaps)].round(12)  # means of the same outcomes must tie


def _is_enumerable(counts: np.ndarray) -> bool:
    return bool(np.log(counts + 1).sum() <= np.log(MOST_ENUMERATED))


def _sign_flip(gaps: np.ndarray) -> tuple[Interval, float]:
    """Hartigan's (1969) means of random halves.

    Flipping the signs of one half raises the total just if that half's mean is negative, so the tails of
    these means are the test, and their quantiles are its interval.
    """
    values, counts = np.unique(gaps[gaps != 0], return_counts=True)
    if not values.size:
        return Interval(0.0, 0.0, 0.0), 1.0
    if _is_enumerable(counts):
        kept = np.indices(tuple(counts + 1)).reshape(values.size, -1).T  # [half, value]: how many it holds
        log_ways = -(gammaln(kept + 1) + gammaln(counts - kept + 1)).sum(1)
        weights = np.exp(log_ways - log_ways.max())
    else:
        kept = np.random.default_rng(0).binomial(counts[:, None], 0.5, (values.size, DRAWS)).T
        kept[0], weights = 0, np.ones(DRAWS)  # flipping nothing is one of the outcomes
    ties = gaps.size - counts.sum()
    means = (kept @ values).round(9) / np.maximum(kept.sum(1) + ties / 2, 1)
    low, high = (
        sign * float(np.quantile(sign * means, LEVEL / 2, weights=weights, method="inverted_cdf"))
        for sign in (1, -1)
    )
    tail = min(weights[means <= 0].sum(), weights[means >= 0].sum()) / weights.sum()
    return Interval(float(gaps.mean()), low, high), min(1.0, 2 * float(tail))
