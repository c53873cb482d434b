"""The voting rules: majority, DeepConf's weights and filters, and CDG. All questions vote at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calib.voting.poll import Poll, ratio
from calib.voting.presets import ALPHA, POSITION_PCT, UNTUNED_BETA

FEWEST_CDG_TOKENS = 10
TIE = 1e-12  # 0.1 + 0.2 ties with 0.3


class Cdg(NamedTuple):
    alpha: float = ALPHA
    beta: float = UNTUNED_BETA
    position_pct: float = POSITION_PCT


# Each method, and the feature that a trace needs in order to vote in it.
METHODS = {
    "majority": None,
    "cdg": "mean",
    "mean_weighted": "mean",
    "tail_weighted": "tail",
    "bottom_weighted": "bottom",
    "lowest_weighted": "lowest",
    "top10_tail": "tail",
    "top10_bottom": "bottom",
    "confidence_weighted": "confidence",
}


@dataclass
class Vote:
    """Arrays are [question]."""

    winner: np.ndarray  # a candidate, or -1
    correct: np.ndarray  # 1, 0 or NaN
    share: np.ndarray  # the winner's part of the positive scores


class Tally:
    """The candidates of some voting traces, each in a slot, in order of first appearance."""

    def __init__(self, poll: Poll, voters: np.ndarray) -> None:
        self.rows = np.flatnonzero(voters)
        candidates, first, inverse = np.unique(
            poll.candidate[self.rows], return_index=True, return_inverse=True
        )
        order = np.argsort(first)
        self.candidates, self.slot = candidates[order], np.argsort(order)[inverse]
        self.counts = np.bincount(self.slot).astype(np.float64)
        self.questions, self.starts, self.sizes = np.unique(
            poll.question[self.rows[first[order]]], return_index=True, return_counts=True
        )

    def total(self, values: np.ndarray) -> np.ndarray:
        """[slot]: the sum of its traces' values."""
        return np.bincount(self.slot, values[self.rows]).astype(np.float64)

    def winners(self, scores: np.ndarray) -> np.ndarray:
        """[..., slot] scores to the [..., question with a voter] winning slots. The first wins a tie."""
        top = np.maximum.reduceat(scores, self.starts, axis=-1)
        leads = scores >= np.repeat(top - TIE * np.abs(top), self.sizes, axis=-1)
        slots = np.arange(self.counts.size, dtype=np.int32)
        return np.minimum.reduceat(np.where(leads, slots, slots.size), self.starts, axis=-1)


def methods_for(poll: Poll) -> list[str]:
    return [method for method, feature in METHODS.items() if feature is None or feature in poll.features]


def vote(poll: Poll, method: str, cdg: Cdg = Cdg(), among: np.ndarray | None = None) -> Vote:  # noqa: B008
    """Each question's answer under `method`. `among` is a mask of the traces to use."""
    tally, scores = score(poll, method, cdg, among)
    slots = tally.winners(scores)
    result = Vote(
        winner=np.full(len(poll.question_ids), -1),
        correct=poll.verdict_without_winner(METHODS[method]),
        share=np.full(len(poll.question_ids), np.nan),
    )
    positive = np.maximum(scores, 0)
    result.winner[tally.questions] = tally.candidates[slots]
    result.correct[tally.questions] = poll.verdict[tally.candidates[slots]]
    result.share[tally.questions] = ratio(positive[slots], np.add.reduceat(positive, tally.starts))
    return result


def score(poll: Poll, method: str, cdg: Cdg, among: np.ndarray | None = None) -> tuple[Tally, np.ndarray]:
    """The candidates under `method`, and the score in each slot."""
    tally = Tally(poll, voters(poll, method, among))
    if (feature := METHODS[method]) is None:
        return tally, tally.counts
    weight = tally.total(poll.features[feature])
    if method != "cdg":
        return tally, weight
    return tally, cdg_score(
        tally.counts, weight, tally.total(poll.gain(cdg.position_pct)), cdg.alpha, cdg.beta
    )


def cdg_score(
    count: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
    alpha: float | np.ndarray,
    beta: float | np.ndarray,
) -> np.ndarray:
    """count^alpha * mean(mean + beta * gain), from each candidate's sums."""
    return count ** (alpha - 1) * (means + beta * gains)


def voters(poll: Poll, method: str, among: np.ndarray | None = None) -> np.ndarray:
    mask = poll.candidate >= 0 if among is None else among & (poll.candidate >= 0)
    if (feature := METHODS[method]) is None:
        return mask
    values = poll.features[feature]
    mask &= ~np.isnan(values)
    if method == "cdg":
        return mask & (poll.features["length"] >= FEWEST_CDG_TOKENS)
    return _top_tenth(poll.question, values, mask) if method.startswith("top10") else mask


def _top_tenth(question: np.ndarray, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Those at or above their question's 90th percentile: the next value up from an interpolated one."""
    rows = np.flatnonzero(mask)
    _, starts, sizes = np.unique(question[rows], return_index=True, return_counts=True)
    ranked = values[rows][np.lexsort((values[rows], question[rows]))]
    kept = np.zeros_like(mask)
    kept[rows] = values[rows] >= np.repeat(ranked[starts + (9 * (sizes - 1) + 9) // 10], sizes)
    return kept


def pass_at_1(poll: Poll) -> np.ndarray:
    """[question]: the share of its traces that are right. One with no answer is wrong."""
    return poll.mean_by_question(poll.correct)
