"""The baselines that training has to beat: Platt scaling and isotonic regression."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from calib.metrics.calibration import Floats, checked
from calib.metrics.intervals import assign_folds

FOLDS = 5

# Distinct confidences in rising order, with the right and the total answers seen at each (perhaps
# none), give the new confidence at each.
Fit = Callable[[Floats, Floats, Floats], Floats]


def fit_platt(values: Floats, right: Floats, total: Floats) -> Floats:
    inner = values[(values > 0) & (values < 1)]
    # 0 and 1 have no logit: put them half a step beyond the nearest other confidence.
    lowest, highest = (inner[0], inner[-1]) if inner.size else (0.5, 0.5)
    logit = np.log(np.maximum(values, max(lowest / 2, 1e-300)))
    logit -= np.log(np.maximum(1 - values, (1 - highest) / 2))
    slope, bias = fit_logistic(logit, right, total)
    return sigmoid(slope * logit + bias)


def fit_logistic(logit: Floats, right: Floats, total: Floats) -> Floats:
    """The slope and bias of a logistic regression, by Newton's method."""
    # Platt's softened targets keep the fit finite where the classes separate.
    hits, misses = right.sum(), (total - right).sum()
    target = right * (hits + 1) / (hits + 2) + (total - right) / (misses + 2)
    features = np.stack([logit, np.ones_like(logit)])  # [2, value]
    weights = np.zeros(2)
    for _ in range(50):
        fitted = sigmoid(weights @ features)
        hessian = (features * (total * fitted * (1 - fitted))) @ features.T
        step = np.linalg.lstsq(hessian, features @ (target - total * fitted))[0]
        weights += step
        if np.abs(step).max() < 1e-4:
            break
    return weights


def sigmoid(logit: Floats) -> Floats:
    value = np.negative(logit, dtype=np.float64)  # one array for all the steps: millions pass through here
    with np.errstate(over="ignore"):
        np.exp(value, out=value)
    value += 1
    return np.reciprocal(value, out=value)


def fit_isotonic(values: Floats, right: Floats, total: Floats) -> Floats:
    from scipy.optimize import isotonic_regression

    seen = total > 0
    fitted = isotonic_regression(right[seen] / total[seen], weights=total[seen]).x
    return np.asarray(np.interp(values, values[seen], fitted).clip(0, 1))


FITS: dict[str, Fit] = {"platt": fit_platt, "isotonic": fit_isotonic}


def out_of_fold(
    confidence: ArrayLike, correct: ArrayLike, questions: ArrayLike | None = None, seed: int = 0
) -> dict[str, Floats]:
    """Each baseline's confidences, every one from a fit that never saw its question.

    Empty where there are fewer questions than folds.
    """
    p, y = checked(confidence, correct)
    folds = assign_folds(questions, p.size, FOLDS, seed)
    if folds.max() < FOLDS - 1:
        return {}
    values, level = np.unique(p, return_inverse=True)
    recalibrated = {name: np.empty_like(p) for name in FITS}
    for fold in range(FOLDS):
        held_out = folds == fold
        right = np.bincount(level, y * ~held_out).astype(np.float64)
        total = np.bincount(level, ~held_out).astype(np.float64)
        for name, fit in FITS.items():
            recalibrated[name][held_out] = fit(values, right, total)[level[held_out]]
    return recalibrated
