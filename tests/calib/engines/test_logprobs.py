import numpy as np
import pytest

from calib.engines.logprobs import token_confidences, without_sentinels


def test_a_whole_list_gives_the_definition_in_any_order():
    logits = np.random.default_rng(0).normal(size=(4, 30))
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    assert token_confidences(logprobs.tolist()) == pytest.approx(-np.sort(logprobs)[:, -20:].mean(axis=1))


def test_a_token_whose_alternatives_are_all_too_unlikely_is_the_surest():
    sure, torn = token_confidences([[-1e-5] + [-9999.0] * 19, [-0.8, -0.8]])
    assert torn < sure < 20


def test_confidences_stored_with_a_sentinel_are_mended():
    assert without_sentinels(np.array([4, 505.2, 6, np.nan, np.inf])).tolist() == [4, 5, 6, 5, 5]
    assert without_sentinels(np.array([9999.0])) is None and token_confidences([[], [None]]) is None
