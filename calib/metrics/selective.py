"""Answering only when confident: the risk-coverage curve and a threshold with a guarantee."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.metrics.calibration import Floats, count_levels

THRESHOLD_GRID = np.arange(100, -1, -1) / 100


class RiskCoverage(NamedTuple):
    """One point for each distinct confidence, from the strictest threshold to the loosest."""

    threshold: Floats
    coverage: Floats
    risk: Floats


class Threshold(NamedTuple):
    """Answers with at least this confidence are accepted; `bound` limits their error rate."""

    threshold: float
    accepted: int
    errors: int
    coverage: float
    bound: float


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> RiskCoverage:
    values, right, wrong = (column[::-1] for column in count_levels(confidence, correct))
    accepted = (right + wrong).cumsum()
    return RiskCoverage(values, accepted / accepted[-1], wrong.cumsum() / accepted)


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The mean risk over all coverages, averaged over every order of tied answers."""
    _, right, wrong = (column[::-1] for column in count_levels(confidence, correct))
    errors = np.repeat(wrong / (right + wrong), (right + wrong).astype(np.int64)).cumsum()
    return float(np.mean(errors / np.arange(1, errors.size + 1)))


def answers_needed(risk: float, delta: float) -> int:
    """The fewest accepted answers, all right, that can support this guarantee."""
    return math.ceil(math.log(delta) / math.log1p(-risk))


def guaranteed_threshold(
    confidence: ArrayLike, correct: ArrayLike, risk: float = 0.05, delta: float = 0.05
) -> Threshold | None:
    """Learn-then-Test: with probability 1 - delta, accepted answers err at most `risk` of the time.

    The rows must be independent, so pass one answer for each question. None means that the data
    supports no threshold.
    """
    from scipy.special import betaincinv

    values, right, wrong = count_levels(confidence, correct)
    first = np.searchsorted(values, THRESHOLD_GRID)
    rights, wrongs = (np.append(c[::-1].cumsum()[::-1], 0)[first] for c in (right, wrong))
    total, needed = rights[-1] + wrongs[-1], answers_needed(risk, delta)
    passed = None
    for threshold, hits, errors in zip(THRESHOLD_GRID, rights, wrongs, strict=True):
        accepted = int(hits + errors)
        # Where the walk starts depends on the confidences alone, so it spends none of delta.
        if accepted < needed:
            continue
        bound = float(betaincinv(errors + 1, hits, 1 - delta)) if hits else 1.0
        if bound > risk:
            break
        # A looser threshold that accepts nothing more would vouch for confidences never seen.
        if passed is None or accepted > passed.accepted:
            passed = Threshold(float(threshold), accepted, int(errors), float(accepted / total), bound)
    return passed
