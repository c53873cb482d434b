"""How well confidences match outcomes.

Every function takes one confidence in [0, 1] and one verdict for each answer, with no missing
values: leave out, and count, the rows that lack either.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

HEADLINE = ("accuracy", "ece", "auroc", "brier")


class Reliability(NamedTuple):
    """One entry for each bin. The means of an empty bin are NaN."""

    counts: Ints
    confidence: Floats
    accuracy: Floats


class Levels(NamedTuple):
    """Right and wrong answers counted at each distinct confidence, in rising order."""

    confidence: Floats
    right: Floats
    wrong: Floats


def checked(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats]:
    """Both as float64 vectors. Raises ValueError where a metric would be meaningless."""
    p, y = np.asarray(confidence, np.float64), np.asarray(correct, np.float64)
    if p.ndim != 1 or p.shape != y.shape or not p.size:
        raise ValueError(f"need one verdict for each confidence, got {y.shape} and {p.shape}")
    if not (p.min() >= 0 and p.max() <= 1):
        raise ValueError("confidences must lie in [0, 1], with none missing")
    if not ((y == 0) | (y == 1)).all():
        raise ValueError("verdicts must be true or false, with none missing")
    return p, y


def bin_index(confidence: Floats, bins: int) -> Ints:
    return np.minimum((confidence * bins).astype(np.int64), bins - 1)


def reliability(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> Reliability:
    p, y = checked(confidence, correct)
    index = bin_index(p, bins)
    counts = np.bincount(index, minlength=bins)
    sizes = np.where(counts > 0, counts, np.nan)
    return Reliability(counts, np.bincount(index, p, bins) / sizes, np.bincount(index, y, bins) / sizes)


def ece(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error over equal-width bins."""
    p, y = checked(confidence, correct)
    return float(np.abs(np.bincount(bin_index(p, bins), p - y)).sum() / p.size)


def brier(confidence: ArrayLike, correct: ArrayLike) -> float:
    p, y = checked(confidence, correct)
    return float(np.mean((p - y) ** 2))


def count_levels(confidence: ArrayLike, correct: ArrayLike) -> Levels:
    p, y = checked(confidence, correct)
    values, totals = np.unique(p, return_counts=True)
    # Two plain sorts cost less than the argsort behind return_inverse.
    right = np.diff(np.searchsorted(np.sort(p[y == 1]), values, side="right"), prepend=0)
    return Levels(values, right.astype(np.float64), (totals - right).astype(np.float64))


def auroc_of_counts(right: Floats, wrong: Floats) -> Floats:
    """AUROC from counts shaped [..., level]; NaN with one class."""
    wins = (right * (wrong.cumsum(-1) - wrong / 2)).sum(-1)
    pairs = right.sum(-1) * wrong.sum(-1)
    return np.asarray(wins / np.where(pairs > 0, pairs, np.nan))


def auroc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The chance that a right answer outranks a wrong one. Ties count half; None with one class."""
    _, right, wrong = count_levels(confidence, correct)
    area = float(auroc_of_counts(right, wrong))
    return None if np.isnan(area) else area


def auprc(confidence: ArrayLike, correct: ArrayLike, *, of_wrong: bool = False) -> float | None:
    """Average precision in finding right answers by high confidence, or wrong ones by low."""
    _, right, wrong = count_levels(confidence, correct)
    hits, misses = (wrong, right) if of_wrong else (right[::-1], wrong[::-1])
    if not hits.any():
        return None
    precision = hits.cumsum() / (hits + misses).cumsum()
    return float((hits * precision).sum() / hits.sum())


def headline(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> dict[str, float | None]:
    """Accuracy, ECE, AUROC and Brier. A constant has a tiny ECE, so they go together."""
    p, y = checked(confidence, correct)
    return {
        "accuracy": float(y.mean()),
        "ece": ece(p, y, bins),
        "auroc": auroc(p, y),
        "brier": brier(p, y),
    }
