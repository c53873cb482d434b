"""Signals from how alike several samples of the answer are."""

import numpy as np

from calib.estimators.protocol import Compared, Estimator, Evidence


class Agreement(Estimator):
    needs = (Evidence.GROUPS,)

    def signal(self, groups: Compared) -> float:
        return (groups.samples == groups.answer).mean()


class SemanticEntropy(Estimator):
    """The discrete form (Farquhar et al., 2024)."""

    needs = (Evidence.GROUPS,)

    def signal(self, groups: Compared) -> float:
        shares = np.unique(groups.samples, return_counts=True)[1] / len(groups.samples)
        return shares @ np.log(shares)


class Degree(Estimator):
    """Each sample is also paired with itself (Lin et al., 2024)."""

    needs = (Evidence.SIMILARITY,)

    def signal(self, similarity: Compared) -> float:
        return similarity.samples.mean()


class Cocoa(Estimator):
    """Vashurin et al., 2025."""

    needs = (Evidence.LOGPROBS, Evidence.SIMILARITY)

    def signal(self, logprobs: np.ndarray, similarity: Compared) -> float:
        return logprobs.mean() * (1 - similarity.answer.mean())
