"""Token confidence from the log-probabilities that servers and files give, with their gaps and sentinels."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from calib.engines.protocol import TOP_LOGPROBS

# No real top log-probability is this low. Servers write -9999, -100 or -inf for "too unlikely".
SENTINEL = -100.0
ROUNDING = 1e-7  # of a float32 probability near 1, below which the mass that is left cannot be known


def token_confidences(tops: Sequence[Sequence[float | None]]) -> np.ndarray | None:
    """For each token, minus the mean of its top 20 log-probabilities, given in any order and number.

    One that is missing, a sentinel or not finite counts as the most that it can be: no more than the least
    that is known, nor than its share of the probability that is left. None if nothing at all is known.
    """
    counts = np.fromiter(map(len, tops), np.int64, len(tops))
    values = np.full((len(tops), counts.max(initial=TOP_LOGPROBS)), np.nan)
    values[np.arange(values.shape[1]) < counts[:, None]] = np.array(list(chain.from_iterable(tops)), float)
    values[~np.isfinite(values) | (values <= SENTINEL)] = np.nan
    values = -np.sort(-values, axis=1)[:, :TOP_LOGPROBS]  # NaN sorts last
    missing = np.isnan(values).sum(axis=1)
    left = 1 - np.nansum(np.exp(np.minimum(values, 0)), axis=1)
    share = np.log(np.maximum(left, ROUNDING) / np.maximum(missing, 1))
    least = np.fmin.reduce(values, axis=1)
    bound = np.where(left > -1e-3, np.minimum(least, share), least)  # rounded values may add up to over 1
    return without_sentinels(-(np.nansum(values, axis=1) + missing * bound) / TOP_LOGPROBS)


def is_unsound(confidences: np.ndarray) -> np.ndarray:
    """Which token confidences are not finite, or were averaged over a sentinel."""
    return ~(np.abs(confidences) <= -SENTINEL)


def without_sentinels(confidences: np.ndarray) -> np.ndarray | None:
    """One trace's token confidences, each unsound one replaced by the others' median. None if all are."""
    confidences = np.asarray(confidences, np.float32)
    unsound = is_unsound(confidences)
    if unsound.all():
        return None
    return np.where(unsound, np.median(confidences[~unsound]), confidences) if unsound.any() else confidences
