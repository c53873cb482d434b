"""Choosing the cheapest set of signals that is as good as the best."""

from collections.abc import Iterable
from functools import cache
from itertools import combinations

import numpy as np

from calib.metrics.calibration import Floats
from calib.metrics.intervals import mean_interval
from calib.policy.conditions import Cost
from calib.policy.crossfit import CrossFit

# A signal is supported by this many questions with the rarer verdict.
QUESTIONS_PER_SIGNAL = 10
# Losses of Brier score: one that never matters, and the most that may pass as noise.
NEGLIGIBLE, TOLERABLE = 0.0005, 0.005

Signals = tuple[str, ...]


class Selection:
    """Sets are judged out of fold, on the fitting answers that have every signal."""

    def __init__(self, fits: CrossFit, seed: int) -> None:
        self.labelled, self.seed = fits.labelled, seed
        self.probabilities = cache(fits.probabilities)
        self.rows = fits.fitting & self.labelled.having(list(fits.features))
        questions, correct = self.labelled.questions[self.rows], self.labelled.correct[self.rows]
        rarer = min(np.unique(questions[correct == verdict]).size for verdict in (0, 1))
        self.supported = max(1, rarer // QUESTIONS_PER_SIGNAL)
        self.ranked = sorted(fits.features, key=lambda name: self.brier((name,)))
        # A signal is free once its pieces of work are paid for, so the choice is among those.
        pieces = sorted(self.pieces(self.ranked))
        paid = (set(subset) for size in range(len(pieces) + 1) for subset in combinations(pieces, size))
        sets = [self._affordable(subset) for subset in paid] + [(name,) for name in self.ranked]
        self.candidates = sorted(dict.fromkeys(filter(None, sets)), key=self.brier)
        self.best = self.candidates[0]
        self.kept = self._pruned(min(filter(self._as_good_as_best, self.candidates), key=self.cost))

    def pieces(self, signals: Iterable[str]) -> dict[str, Cost]:
        return {piece: cost for name in signals for piece, cost in self.labelled.costs.get(name, {}).items()}

    def cost(self, signals: Signals) -> Cost:
        return Cost(*map(sum, zip(*self.pieces(signals).values(), strict=True)))

    def brier(self, signals: Signals) -> float:
        return float(self._errors(signals).mean())

    def _errors(self, signals: Signals) -> Floats:
        return (self.probabilities(signals) - self.labelled.correct)[self.rows] ** 2

    def _affordable(self, paid: set[str]) -> Signals:
        return tuple(name for name in self.ranked if self.pieces([name]).keys() <= paid)[: self.supported]

    def _as_good_as_best(self, signals: Signals) -> bool:
        losses = self._errors(signals) - self._errors(self.best)
        loss = mean_interval(losses, self.labelled.questions[self.rows], self.seed)
        return loss.value <= NEGLIGIBLE or (loss.low <= 0 and loss.value <= TOLERABLE)

    def _pruned(self, signals: Signals) -> Signals:
        """Without those that add nothing, weakest first: each is one more that can go missing."""
        lowest = self.brier(signals)
        for name in reversed(signals):
            rest = tuple(other for other in signals if other != name)
            if rest and self.brier(rest) <= lowest + NEGLIGIBLE:
                signals, lowest = rest, min(lowest, self.brier(rest))
        return signals
