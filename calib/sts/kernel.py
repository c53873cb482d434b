"""The inner loop of the fit, compiled: the calibration gap of every bin at every temperature."""

import math

import numba
import numpy as np

from calib.metrics.calibration import Floats
from calib.sts.calibration import CLAMP

# exp(x) is a short Taylor series at x / 64, squared six times. Unlike a call to libm, that compiles
# to vector code, and the sigmoid made from it is within 1e-13.
TAYLOR = tuple(1 / math.factorial(power) for power in range(7, -1, -1))
SQUARINGS = 6
SATURATED = 37.0  # past this, a sigmoid is 1 in float64 or far below the clamp


@numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})
def bin_gaps(logits: Floats, earlier: Floats, labels: Floats, scales: Floats, bins: int) -> Floats:
    """The sum of survival minus label, as [scale, bin]. `earlier` is the survival one position before.

    Records are summed in order for each scale, so a slice of the scales gives the same bits as all.
    """
    gaps = np.zeros(scales.size * bins)
    value, cell = np.empty(scales.size), np.empty(scales.size, np.uint32)
    first_cell = (np.arange(scales.size) * bins).astype(np.int32)
    limit = SATURATED / 2**SQUARINGS
    for record in range(logits.size):
        shrunk, before, label = -logits[record] / 2**SQUARINGS, earlier[record], labels[record]
        # Several short loops keep the processor busier than one long chain of dependent steps.
        for point in range(scales.size):
            x, series = min(max(shrunk * scales[point], -limit), limit), 0.0
            for coefficient in TAYLOR:
                series = series * x + coefficient
            value[point] = series
        for point in range(scales.size):
            power = value[point]
            for _ in range(SQUARINGS):
                power *= power
            value[point] = before / (1 + power)
        for point in range(scales.size):
            chance = min(max(value[point], CLAMP), 1 - CLAMP)
            value[point], cell[point] = chance - label, first_cell[point] + np.int32(chance * bins)
        for point in range(scales.size):
            gaps[cell[point]] += value[point]
    return gaps.reshape(scales.size, bins)
