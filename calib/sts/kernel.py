"""The inner loop of the fit, compiled: the calibration gap of every bin at every temperature."""

import math

import numba
import numpy as np

from calib.metrics.calibration import Floats
from calib.sts.calibration import CLAMP

_TAYLOR = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


@numba.njit(inline="always")
def _exp(x: float) -> float:
    """exp(x) as exp(x / 128) ** 128, good to 1e-13. Unlike a call to libm, it compiles to vector code."""
    # Past 37 a sigmoid is 1 in float64, or far below the clamp.
    x = min(max(x, -37.0), 37.0) * (1 / 128)
    value = 0.0
    for coefficient in _TAYLOR:
        value = value * x + coefficient
    for _ in range(7):
        value *= value
    return value


@numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})
def bin_gaps(logits: Floats, earlier: Floats, labels: Floats, scales: Floats, bins: int) -> Floats:
    """The sum of survival minus label, as [scale, bin]. `earlier` is the survival one position before.

    Records are summed in order for each scale, so a slice of the scales gives the same bits as all.
    """
    gaps = np.zeros(scales.size * bins)
    gap = np.empty(scales.size)
    cell = np.empty(scales.size, np.uint32)
    first_cell = (np.arange(scales.size) * bins).astype(np.int32)
    for record in range(logits.size):
        logit, before, label = logits[record], earlier[record], labels[record]
        for point in range(scales.size):
            chance = min(max(before / (1 + _exp(-logit * scales[point])), CLAMP), 1 - CLAMP)
            gap[point] = chance - label
            cell[point] = first_cell[point] + np.int32(chance * bins)
        for point in range(scales.size):
            gaps[cell[point]] += gap[point]
    return gaps.reshape(scales.size, bins)
