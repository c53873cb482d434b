"""One model's traces on one data set, as the arrays that every rule and study works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from calib.voting.features import Features


@dataclass
class SampleSet:
    """Traces lie question by question, in sample order. A candidate is one answer to one question.

    Verdicts are 1, 0, or NaN where there is none.
    """

    model: str
    dataset: str
    scorer: str | None  # set only where it tells two sample_sets apart
    question_ids: list[str]
    question_texts: list[str | None]
    golds: list[list[str] | None]
    question: np.ndarray  # [trace]
    candidate: np.ndarray  # [trace], -1 for no answer
    correct: np.ndarray  # [trace]
    tokens: np.ndarray  # [trace], NaN if unknown
    features: Features  # those that any trace has: of its tokens, `confidence`, and `brevity` (1 / tokens)
    positions: list[float]  # of the columns of features["gain"]
    window: int
    answers: list[str]  # [candidate], as first written
    verdict: np.ndarray  # [candidate]
    labelled: np.ndarray  # [question]: it has gold, or a graded trace
    row_counts: dict[str, int] = field(default_factory=dict)  # of traces that were cut short or left out

    @property
    def system(self) -> str:
        """What answered: sample sets with the same one share their CDG weights."""
        return f"{self.model} ({self.scorer})" if self.scorer else self.model

    @property
    def name(self) -> str:
        return f"{self.system} / {self.dataset}"

    @cached_property
    def sizes(self) -> np.ndarray:
        """[question]: its number of traces."""
        return self.by_question(np.ones(self.question.size)).astype(np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        """[question]: its first trace."""
        return np.cumsum(self.sizes) - self.sizes

    def gain(self, position_pct: float) -> np.ndarray:
        return self.features["gain"][:, self.positions.index(position_pct)]

    def by_question(self, values: np.ndarray) -> np.ndarray:
        """[question]: the sum of its traces' values."""
        return np.bincount(self.question, values, len(self.question_ids))

    def mean_by_question(self, values: np.ndarray) -> np.ndarray:
        """[question]: the mean of those of its traces' values that are not NaN."""
        return ratio(self.by_question(np.nan_to_num(values)), self.by_question(~np.isnan(values)))

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """[trace]: the traces' indices, in a random order within each question."""
        return np.argsort(self.question + rng.random(self.question.size) / 2)

    def verdict_without_winner(self, feature: str | None) -> np.ndarray:
        """[question]: wrong, unless it has no label or its answers all lack the feature that a rule needs."""
        judged = self.labelled
        if feature is not None:
            answered = self.candidate >= 0
            able = answered & ~np.isnan(self.features[feature])
            judged = judged & ((self.by_question(able) > 0) | (self.by_question(answered) == 0))
        return np.where(judged, 0.0, np.nan)


def pool(sample_sets: Sequence[SampleSet], values: Sequence[np.ndarray]) -> np.ndarray:
    """Each set's [..., question] values as one such array, with each question once.

    Several models' answers to one question are not independent, so they are averaged.
    """
    numbers: dict[tuple[str, str], int] = {}
    places = [
        [numbers.setdefault((sample_set.dataset, name), len(numbers)) for name in sample_set.question_ids]
        for sample_set in sample_sets
    ]
    sums, counts = np.zeros((2, *values[0].shape[:-1], len(numbers)))
    for place, own in zip(map(np.array, places), values, strict=True):
        sums[..., place] += np.nan_to_num(own)
        counts[..., place] += ~np.isnan(own)
    return ratio(sums, counts)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def known_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of what is not NaN; NaN, and no warning, if nothing is."""
    return ratio(np.nansum(values, axis), (~np.isnan(values)).sum(axis))
