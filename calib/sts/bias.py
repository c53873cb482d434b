"""A scale and a bias for each position. Unlike a temperature, they can move a confidence across 0.5."""

import numpy as np

from calib.metrics.recalibration import fit_logistic, sigmoid
from calib.sts.calibration import Calibration
from calib.sts.records import Records

# Two imagined records that agree with the drafter, so a position with few real ones gets no wild slope.
PRIOR_LOGITS = np.array([-3.0, 3.0])


def fit_biases(records: Records) -> Calibration:
    """Logistic regression at each position, over the records whose earlier tokens were all accepted."""
    weights = np.empty((2, records.block_size))
    for position, logits in enumerate(records.logits):
        tried = records.tried(position)
        right = np.append(records.accepted[tried] > position, sigmoid(PRIOR_LOGITS))
        weights[:, position] = fit_logistic(
            np.append(logits[tried], PRIOR_LOGITS), right, np.ones_like(right)
        )
    return Calibration(scales=weights[0], biases=weights[1])
