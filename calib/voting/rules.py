"""The voting rules: majority, DeepConf's weights and filters, and CDG. All questions vote at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calib.voting.presets import ALPHA, BETA, POSITION_PCT
from calib.voting.sample_set import SampleSet, known_mean, ratio

FEWEST_CDG_TOKENS = 10
TIE = 1e-12  # 0.1 + 0.2 ties with 0.3
# At alpha 0.5, a further vote raises an answer's score as long as no weight is twice another.
UNTUNED_WEIGHTS = 2**-0.5, 2**0.5


class Cdg(NamedTuple):
    """The paper's formula, with these weights."""

    alpha: float = ALPHA
    beta: float = BETA
    position_pct: float = POSITION_PCT


class UntunedCdg(Cdg):
    """A trace weighs 1, give or take how it differs from its question's others, and every trace votes."""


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
    "length_weighted": "brevity",
}


@dataclass
class Vote:
    """Arrays are [question]."""

    winner: np.ndarray  # a candidate, or -1
    correct: np.ndarray  # 1, 0 or NaN
    share: np.ndarray  # the winner's part of the positive scores


class Tally:
    """The candidates of some voting traces, each in a slot, in order of first appearance."""

    def __init__(self, sample_set: SampleSet, voters: np.ndarray) -> None:
        self.rows = np.flatnonzero(voters)
        candidates, first, inverse = np.unique(
            sample_set.candidate[self.rows], return_index=True, return_inverse=True
        )
        order = np.argsort(first)
        self.candidates, self.slot = candidates[order], np.argsort(order)[inverse]
        self.counts = np.bincount(self.slot).astype(np.float64)
        self.questions, self.starts, self.sizes = np.unique(
            sample_set.question[self.rows[first[order]]], return_index=True, return_counts=True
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


def methods_for(sample_set: SampleSet) -> list[str]:
    return [
        method for method, feature in METHODS.items() if feature is None or feature in sample_set.features
    ]


def vote(sample_set: SampleSet, method: str, cdg: Cdg = Cdg(), among: np.ndarray | None = None) -> Vote:  # noqa: B008
    """Each question's answer under `method`. `among` is a mask of the traces to use."""
    tally, scores = score(sample_set, method, cdg, among)
    slots = tally.winners(scores)
    result = Vote(
        winner=np.full(len(sample_set.question_ids), -1),
        correct=sample_set.verdict_without_winner(METHODS[method]),
        share=np.full(len(sample_set.question_ids), np.nan),
    )
    positive = np.maximum(scores, 0)
    result.winner[tally.questions] = tally.candidates[slots]
    result.correct[tally.questions] = sample_set.verdict[tally.candidates[slots]]
    result.share[tally.questions] = ratio(positive[slots], np.add.reduceat(positive, tally.starts))
    return result


def score(
    sample_set: SampleSet, method: str, cdg: Cdg, among: np.ndarray | None = None
) -> tuple[Tally, np.ndarray]:
    """The candidates under `method`, and the score in each slot."""
    if method == "cdg" and isinstance(cdg, UntunedCdg):
        tally = Tally(sample_set, voters(sample_set, "mean_weighted", among))
        return tally, tally.counts ** (cdg.alpha - 1) * tally.total(_untuned_weights(sample_set, cdg))
    tally = Tally(sample_set, voters(sample_set, method, among))
    if (feature := METHODS[method]) is None:
        return tally, tally.counts
    weight = tally.total(sample_set.features[feature])
    if method != "cdg":
        return tally, weight
    gains = tally.total(sample_set.gain(cdg.position_pct))
    return tally, cdg_score(tally.counts, weight, gains, cdg.alpha, cdg.beta)


def _untuned_weights(sample_set: SampleSet, cdg: Cdg) -> np.ndarray:
    mean = sample_set.features["mean"]
    weight = np.where(voters(sample_set, "cdg"), mean / BETA + sample_set.gain(cdg.position_pct), np.nan)
    weight -= sample_set.mean_by_question(weight)[sample_set.question]
    return np.clip(1 + np.nan_to_num(ratio(cdg.beta * weight, known_mean(np.abs(mean)))), *UNTUNED_WEIGHTS)


def cdg_score(
    count: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
    alpha: float | np.ndarray,
    beta: float | np.ndarray,
) -> np.ndarray:
    """count^alpha * mean(mean + beta * gain), from each candidate's sums."""
    return count ** (alpha - 1) * (means + beta * gains)


def voters(sample_set: SampleSet, method: str, among: np.ndarray | None = None) -> np.ndarray:
    mask = sample_set.candidate >= 0 if among is None else among & (sample_set.candidate >= 0)
    if (feature := METHODS[method]) is None:
        return mask
    values = sample_set.features[feature]
    mask &= ~np.isnan(values)
    if method == "cdg":
        return mask & (sample_set.features["length"] >= FEWEST_CDG_TOKENS)
    return _top_tenth(sample_set.question, values, mask) if method.startswith("top10") else mask


def _top_tenth(question: np.ndarray, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Those at or above their question's 90th percentile: the next value up from an interpolated one."""
    rows = np.flatnonzero(mask)
    _, starts, sizes = np.unique(question[rows], return_index=True, return_counts=True)
    ranked = values[rows][np.lexsort((values[rows], question[rows]))]
    kept = np.zeros_like(mask)
    kept[rows] = values[rows] >= np.repeat(ranked[starts + (9 * (sizes - 1) + 9) // 10], sizes)
    return kept


def pass_at_1(sample_set: SampleSet) -> np.ndarray:
    """[question]: the share of its traces that are right. One with no answer is wrong."""
    return sample_set.mean_by_question(sample_set.correct)
