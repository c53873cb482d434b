"""The baselines that training has to beat: Platt scaling and isotonic regression."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import ArrayLike

from calib.metrics.calibration import Floats, checked
from calib.metrics.intervals import assign_folds

FOLDS = 5

# Distinct confidences in rising order, with the right and the total answers seen at each (perhaps
# none), give the new confidence at each.
Recalibration = Callable[[Floats, Floats, Floats], Floats]


def fit_platt(values: Floats, right: Floats, total: Floats) -> Floats:
    logit = finite_logits(values)
    slope, bias = fit_logistic(logit, right, total)
    return sigmoid(slope * logit + bias)


def finite_logits(values: Floats) -> Floats:
    """Of rising probabilities. 0 and 1 have no logit: they go half a step beyond the nearest other value."""
    inner = values[(values > 0) & (values < 1)]
    lowest, highest = (inner[0], inner[-1]) if inner.size else (0.5, 0.5)
    above, below = max(lowest / 2, 1e-300), (1 - highest) / 2
    return np.log(np.maximum(values, above)) - np.log(np.maximum(1 - values, below))


def fit_logistic(features: Floats, right: Floats, total: Floats, ridge: float = 0) -> Floats:
    """The slopes, and last the bias, of a logistic regression on [value] or [feature, value].

    By Newton's method. `ridge` is the weight of a penalty on the squared slopes.
    """
    # Platt's softened targets keep the fit finite where the classes separate.
    hits, misses = right.sum(), (total - right).sum()
    target = right * (hits + 1) / (hits + 2) + (total - right) / (misses + 2)
    design = np.vstack([features, np.ones(total.size)])
    weights = np.zeros(len(design))
    penalty = np.diag([ridge] * (len(design) - 1) + [0])
    for _ in range(50):
        fitted = sigmoid(weights @ design)
        hessian = (design * (total * fitted * (1 - fitted))) @ design.T + penalty
        step = np.linalg.lstsq(hessian, design @ (target - total * fitted) - penalty @ weights)[0]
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


FITS: dict[str, Recalibration] = {"platt": fit_platt, "isotonic": fit_isotonic}


def out_of_fold(
    confidence: ArrayLike,
    correct: ArrayLike,
    questions: ArrayLike | None = None,
    seed: int = 0,
    fits: Collection[str] = FITS,
) -> dict[str, Floats]:
    """Each baseline's confidences, every one from a fit that never saw its question.

    Empty where there are fewer questions than folds.
    """
    p, y = checked(confidence, correct)
    folds = assign_folds(questions, p.size, FOLDS, seed)
    if folds.max() < FOLDS - 1:
        return {}
    values, level = np.unique(p, return_inverse=True)
    recalibrated = {name: np.empty_like(p) for name in fits}
    for fold in range(FOLDS):
        held_out = folds == fold
        right = np.bincount(level, y * ~held_out).astype(np.float64)
        total = np.bincount(level, ~held_out).astype(np.float64)
        for name in fits:
            recalibrated[name][held_out] = FITS[name](values, right, total)[level[held_out]]
    return recalibrated
