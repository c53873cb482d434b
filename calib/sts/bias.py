"""A scale and a bias for each position. Unlike a temperature, they can move a confidence across 0.5."""

import numpy as np

from calib.metrics.calibration import Floats
from calib.metrics.recalibration import fit_logistic, sigmoid
from calib.sts.calibration import Calibration
from calib.sts.records import Records

# Two imagined records that agree with the drafter, so a position with few real ones gets no wild slope.
PRIOR_LOGITS = np.array([-3.0, 3.0])


def fit_biases(records: Records) -> Calibration:
    """Logistic regression at each position, over the records whose earlier tokens were all accepted."""
    tried = (_tried(records, position) for position in range(records.block_size))
    scales, biases = np.transpose(
        [fit_logistic(logits, right, np.ones_like(right)) for logits, right in tried]
    )
    return Calibration(scales, biases)


def fit_shared_scale(records: Records) -> Calibration:
    """As `fit_biases`, but with one scale for all positions, as serving engines fit their estimate."""
    positions = np.arange(records.block_size)
    tried = [_tried(records, position) for position in range(records.block_size)]
    logits, right = np.hstack(tried)
    is_at = positions[1:, None] == positions.repeat([each.shape[1] for each in tried])
    scale, *shifts, first_bias = fit_logistic(np.vstack([logits, is_at]), right, np.ones_like(right))
    return Calibration(np.full(positions.size, scale), first_bias + np.array([0, *shifts]))


def _tried(records: Records, position: int) -> Floats:
    """The logits that were put to the test at this position, and below them their outcomes."""
    tried = records.tried(position)
    real = records.logits[position, tried], records.accepted[tried] > position
    return np.hstack([real, (PRIOR_LOGITS, sigmoid(PRIOR_LOGITS))])
