"""Signals from what the model says of its answer, and from its state as it gives it."""

import numpy as np

from calib.estimators.protocol import Estimator, Evidence


class Verbal(Estimator):
    """With an adapter, this is ConfTuner."""

    needs = (Evidence.STATED,)

    def signal(self, confidence: float) -> float:
        return confidence


class PTrue(Estimator):
    needs = (Evidence.VERDICT,)

    def signal(self, yes_and_no: np.ndarray) -> float:
        return np.exp(yes_and_no[0] - np.logaddexp(*yes_and_no))


class Hidden(Estimator):
    """`calib fit` trains a probe on it."""

    needs = (Evidence.STATES,)
    is_vector = True

    def signal(self, states: np.ndarray) -> np.ndarray:
        return states
