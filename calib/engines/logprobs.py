"""Tokens' measures from the log-probabilities that servers and files give, with their gaps and sentinels."""

from collections.abc import Sequence
from itertools import chain
from typing import TypeGuard

import numpy as np

from calib.engines.protocol import TOP_LOGPROBS
from calib.engines.tokens import MEASURES, measures_from_top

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


def server_measures(
    logprobs: Sequence[float | None], tops: Sequence[Sequence[float | None]], confidences: np.ndarray | None
) -> np.ndarray:
    """[token, MEASURES]. A token too unlikely to be listed counts as the least that is."""
    rows = []
    for logprob, top in zip(logprobs, tops, strict=True):
        known = sorted((value for value in top if _is_known(value)), reverse=True)[:TOP_LOGPROBS]
        rows.append(measures_from_top(logprob if _is_known(logprob) else min(known, default=np.nan), known))
    measures = np.array(rows, np.float32)
    if confidences is not None:
        measures[:, MEASURES.index("confidence")] = confidences
    return measures


def choice_logprobs(listed: Sequence[tuple[str, float | None]], words: Sequence[str]) -> np.ndarray | None:
    """Each word's, over all its spellings among one token's alternatives. None if no word is among them.

    One that is not listed counts as the most that it can be.
    """
    known = [(text.strip(" \n*\"'").lower(), value) for text, value in listed if _is_known(value)]
    found = np.array([sum(np.exp(value) for text, value in known if text == word) for word in words])
    if not found.any():
        return None
    others = np.exp([value for _, value in known])
    return np.log(np.where(found > 0, found, min(others.min(), max(1 - others.sum(), ROUNDING))))


def _is_known(logprob: float | None) -> TypeGuard[float]:
    return logprob is not None and SENTINEL < logprob < np.inf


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
