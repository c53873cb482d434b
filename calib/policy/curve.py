"""A scalar signal of any scale, as a standardised feature."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from calib.metrics.calibration import Floats
from calib.metrics.recalibration import finite_logits, fit_logistic
from calib.policy.signals import scalars

KNOTS = 257


class Curve(NamedTuple):
    """A rising line through these points, flat beyond them: a value never seen earns no extra trust."""

    knots: Floats
    heights: Floats

    def __call__(self, column: pa.ChunkedArray) -> Floats:
        return np.interp(scalars(column), self.knots, self.heights)


def fit_curve(values: Floats, correct: Floats) -> Curve:
    """The signal as it is, its rank or its logit: whichever a logistic regression fits best."""
    from scipy.special import ndtri

    ordered = np.sort(values)
    knots: Floats = np.unique(np.quantile(ordered, np.linspace(0, 1, KNOTS), method="nearest"))
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / (2 * values.size)
    shapes = [knots / (np.abs(knots).max() or 1), ndtri(ranks)]
    if knots[0] >= 0 and knots[-1] <= 1:
        shapes.append(finite_logits(knots))
    fits = []
    for heights in shapes:
        feature = np.interp(values, knots, heights)
        mean, spread = feature.mean(), feature.std() or 1
        feature = (feature - mean) / spread
        slope, bias = fit_logistic(feature, correct, np.ones(values.size), ridge=1)
        loss = np.logaddexp(0, (1 - 2 * correct) * (slope * feature + bias)).sum()
        fits.append((loss, Curve(knots, (heights - mean) / spread)))
    return min(fits, key=lambda fit: fit[0])[1]
