"""Signals from the probabilities of the answer's own tokens."""

import numpy as np

from calib.estimators.protocol import Estimator, Evidence


class SequenceProbability(Estimator):
    needs = (Evidence.LOGPROBS,)

    def signal(self, logprobs: np.ndarray) -> float:
        return logprobs.sum()


class Perplexity(Estimator):
    needs = (Evidence.LOGPROBS,)

    def signal(self, logprobs: np.ndarray) -> float:
        return logprobs.mean()


class LeastLikelyToken(Estimator):
    needs = (Evidence.LOGPROBS,)

    def signal(self, logprobs: np.ndarray) -> float:
        return logprobs.min()


class Length(Estimator):
    needs = (Evidence.LOGPROBS,)

    def signal(self, logprobs: np.ndarray) -> float:
        return -len(logprobs)


class Entropy(Estimator):
    needs = (Evidence.ENTROPIES,)

    def signal(self, entropies: np.ndarray) -> float:
        return -entropies.mean()


class Margin(Estimator):
    needs = (Evidence.MARGINS,)

    def signal(self, margins: np.ndarray) -> float:
        return margins.mean()


class SelfCertainty(Estimator):
    needs = (Evidence.CONFIDENCES,)

    def signal(self, confidences: np.ndarray) -> float:
        return confidences.mean()
