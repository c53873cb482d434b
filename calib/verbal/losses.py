"""The losses. q is the softmax over the level tokens, s their values, y whether the answer is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy

from calib.models.packing import PackedModel
from calib.verbal.plan import LossName
from calib.verbal.rows import TrainingRow
from calib.verbal.scale import Scale

FINAL_PULL = 0.1


def brier(level_logits: torch.Tensor, s: torch.Tensor, y: torch.Tensor, spread: float = 1.0) -> torch.Tensor:
    """(mean of q - y)^2 + spread * variance of q, for each row. At 1 it is sum_i q_i * (y - s_i)^2."""
    q = level_logits.softmax(dim=-1)
    mean = q @ s
    variance = (q * (s - mean[:, None]) ** 2).sum(dim=-1)
    return (mean - y) ** 2 + spread * variance


def anchored(level_logits: torch.Tensor, s: torch.Tensor, y: torch.Tensor, pull: float) -> torch.Tensor:
    """The log loss of q's mean, and a pull of q onto the two levels around that mean.

    Penalising the variance also drags the mean towards 0 or 1. This target has q's own mean, so it does not.
    """
    log_q = level_logits.log_softmax(dim=-1)
    log_loss = -(log_q + torch.where(y[:, None] > 0, s, 1 - s).log()).logsumexp(dim=-1)
    mean = log_q.detach().exp() @ s
    around_mean = (1 - (s - mean[:, None]).abs() / (s[1] - s[0])).clamp(min=0)
    return log_loss - pull * (around_mean * log_q).sum(dim=-1)


def sot(level_logprobs: torch.Tensor, s: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, over the whole vocabulary, with a soft target that favours the levels near y."""
    target = y[:, None] * s * (2 - s) + (1 - y[:, None]) * (1 - s**2)
    return -(target * level_logprobs).sum(dim=-1) / target.sum(dim=-1)


class Losses(NamedTuple):
    """Sums, not means, so that they can be averaged over a batch that spans workers."""

    confidence: torch.Tensor  # over rows
    consistency: torch.Tensor  # over response tokens


@dataclass(frozen=True)
class Objective:
    scale: Scale
    loss: LossName
    consistency: bool = False

    def __call__(self, model: PackedModel, rows: Sequence[TrainingRow], progress: float) -> Losses:
        """`progress` runs from 0 at the first step to 1 at the last."""
        tokens, levels = [row.tokens for row in rows], list(self.scale.token_ids)
        if self.loss != "sot" and not self.consistency:
            level_logits = model.logits(tokens, levels)
            return Losses(self.confidence(level_logits, rows, progress), level_logits.new_zeros(()))
        spans = [row.response_tokens + 1 if self.consistency else 1 for row in rows]
        logits = model.logits(tokens, last=spans)
        final = torch.tensor(spans, device=logits.device).cumsum(0) - 1
        confidence = self.confidence(logits[final].log_softmax(dim=-1)[:, levels], rows, progress)
        if not self.consistency:
            return Losses(confidence, logits.new_zeros(()))
        ignored = -100  # the level, which follows the response
        targets = [token for row in rows for token in (*row.response, ignored)]
        labels = torch.tensor(targets, device=logits.device)
        return Losses(confidence, cross_entropy(logits, labels, ignore_index=ignored, reduction="sum"))

    def confidence(self, levels: torch.Tensor, rows: Sequence[TrainingRow], progress: float) -> torch.Tensor:
        s = levels.new_tensor(self.scale.values)
        y = levels.new_tensor([row.correct for row in rows])
        if self.loss == "sot":
            return sot(levels, s, y).sum()
        if self.loss == "anchored":
            return anchored(levels, s, y, FINAL_PULL * progress**2).sum()
        # At full weight from the start, the variance collapses q onto a few levels before it has learnt much.
        return brier(levels, s, y, progress**2 if self.loss == "annealed" else 1.0).sum()
