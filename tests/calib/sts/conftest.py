import numpy as np
import pytest

from calib.metrics.recalibration import sigmoid
from calib.sts.records import Records


@pytest.fixture
def simulate():
    """Ragged records whose true logits z are reported as `scale * z + shift`."""

    def records(count, *, scale=1.0, shift=0.0, block=4, seed=0):
        random = np.random.default_rng(seed)
        true = random.normal(1, 1.5, (block, count))
        lengths = np.where(random.random(count) < 0.2, random.integers(1, block + 1, count), block)
        accepted = np.minimum(np.cumprod(random.random(true.shape) < sigmoid(true), 0).sum(0), lengths)
        return Records(
            np.where(np.arange(block)[:, None] < lengths, scale * true + shift, 0), lengths, accepted
        )

    return records
