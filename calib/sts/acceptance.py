"""Drawing tokens, and the rule that makes accepted drafts follow the target's distribution.

All chance comes in as uniform numbers from each row's own generator, so a row's draws do not depend
on its batch.
"""

import torch
from torch import Tensor

from calib.engines.sampler import sample

GREEDY_BELOW = 1e-5
MAX_LOG_ODDS = 40.0  # as in vLLM


def distribution(logits: Tensor, temperature: float) -> Tensor:
    if temperature < GREEDY_BELOW:
        return torch.zeros_like(logits, dtype=torch.float32).scatter_(
            -1, logits.argmax(-1, keepdim=True), 1.0
        )
    return (logits.float() / temperature).softmax(-1)


def top_log_odds(logits: Tensor) -> Tensor:
    """The log-odds of the likeliest token. They stay finite where its probability rounds to 1."""
    top, index = logits.max(-1, keepdim=True)
    return top[..., 0] - logits.scatter(-1, index, -torch.inf).logsumexp(-1)


def engine_signal(logits: Tensor, temperature: float) -> Tensor:
    """What serving engines estimate acceptance from. A greedy drafter's logits count as they are."""
    scaled = logits.float() if temperature < GREEDY_BELOW else logits.float() / temperature
    return top_log_odds(scaled).clamp(max=MAX_LOG_ODDS)


def verify(
    target: Tensor, draft: Tensor, tokens: Tensor, lengths: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """How many of each row's first `lengths` tokens are accepted, and the target's token after those.

    `tokens` is [row, k]; the distributions are [row, k + 1, token] and [row, at least max(k, 1), token];
    `uniform` is [row, more than k].
    """
    rows, width = torch.arange(len(tokens), device=tokens.device), tokens.shape[1]
    p, q = (each[:, :width].gather(-1, tokens[..., None])[..., 0] for each in (target, draft))
    passes = (uniform[:, :width] * q < p) & (torch.arange(width, device=tokens.device) < lengths[:, None])
    accepted = passes.cumprod(-1).sum(-1)
    following = target[rows, accepted]
    residual = (following - draft[rows, accepted.clamp(max=draft.shape[1] - 1)]).clamp(min=0)
    # Rounding can reject a token where the distributions are equal, which leaves no residual.
    rejected = (accepted < lengths) & (residual.sum(-1) > 0)
    return accepted, sample(residual.where(rejected[:, None], following), uniform[:, -1])
