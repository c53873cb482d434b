"""One model's traces on one data set, as the arrays that every rule and study works on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calib.voting.features import Features


@dataclass
class Poll:
    """Traces lie question by question, in sample order. A candidate is one answer to one question.

    Verdicts are 1, 0, or NaN where there is none.
    """

    model: str
    dataset: str
    scorer: str | None  # set only where it tells two polls apart
    question_ids: list[str]
    question_texts: list[str | None]
    question: np.ndarray  # [trace]
    candidate: np.ndarray  # [trace], -1 for no answer
    correct: np.ndarray  # [trace]
    tokens: np.ndarray  # [trace], NaN if unknown
    features: Features  # empty without token confidences; with `confidence` where any is stated
    positions: list[float]  # of the columns of features["gain"]
    window: int
    answers: list[str]  # [candidate], as first written
    verdict: np.ndarray  # [candidate]
    labelled: np.ndarray  # [question]: it has gold, or a graded trace
    failed: int = 0  # rows left out because they were never generated
    ended_early: int = 0

    @property
    def system(self) -> str:
        """What answered: polls with the same one share their CDG weights."""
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


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def known_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of what is not NaN; NaN, and no warning, if nothing is."""
    return ratio(np.nansum(values, axis), (~np.isnan(values)).sum(axis))
