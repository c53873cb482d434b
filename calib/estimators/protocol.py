"""What an estimator is, and the evidence that it may name."""

from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np


class Evidence(Enum):
    # An array each, with a number for each of the answer's tokens.
    LOGPROBS = auto()
    CONFIDENCES = auto()
    MARGINS = auto()
    ENTROPIES = auto()

    STATES = auto()  # a vector
    STATED = auto()  # the confidence that the model states
    VERDICT = auto()  # the log-probabilities of yes and of no, when it is asked whether the answer is right
    GROUPS = auto()  # a `Compared` of each sample's meaning, as a number
    SIMILARITY = auto()  # a `Compared` of a matrix, from 0 to 1


OF_TOKENS = frozenset({Evidence.LOGPROBS, Evidence.CONFIDENCES, Evidence.MARGINS, Evidence.ENTROPIES})
OF_SAMPLES = frozenset({Evidence.GROUPS, Evidence.SIMILARITY})

Gathered = dict[Evidence, Any]  # of one answer; what could not be had is absent or None


class Compared(NamedTuple):
    samples: "np.ndarray"
    answer: "np.ndarray"  # the answer's own entry: its group, or its similarity to each sample


class Estimator(Protocol):
    needs: tuple[Evidence, ...]
    is_vector: bool = False

    def signal(self, *evidence: Any, **_: Any) -> Any:
        """Larger is surer. It is given what `needs` names, in that order, and only if all of it is there."""
