import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from calib.engines.protocol import Sampling
from calib.engines.sampler import choose_tokens


@pytest.mark.parametrize(("top_p", "top_k"), [(1, 0), (0.5, 0), (0.99, 0), (1, 7), (0.8, 40), (0.9, 5000)])
def test_tokens_follow_the_distribution_that_transformers_defines(top_p, top_k):
    logits = torch.randn(1, 600, generator=torch.Generator().manual_seed(0))
    expected = TemperatureLogitsWarper(0.7)(None, logits)
    expected = TopKLogitsWarper(top_k)(None, expected) if top_k else expected
    expected = TopPLogitsWarper(top_p)(None, expected).softmax(-1)[0]
    draws = 4000
    evenly = (torch.arange(draws, dtype=torch.float64) + 0.5) / draws
    tokens = choose_tokens(logits.expand(draws, -1), Sampling(1, 0.7, top_p, top_k), evenly)
    assert (tokens.bincount(minlength=600) / draws - expected).abs().max() <= 1.01 / draws
    assert (expected[tokens] > 0).all()
