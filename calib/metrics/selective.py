"""Answering only when confident: the risk-coverage curve and a threshold with a guarantee."""

import math
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.metrics.calibration import Floats, Ints, count_levels
from calib.metrics.intervals import share_interval

# Each step of the walk keeps this many times the answers of the one before; likewise each start.
STEP_RATIO, START_RATIO = 1.015, 1.3
# The part of delta for the start that would be the safest if the confidences were calibrated.
CALIBRATED_SHARE = 0.5


class RiskCoverage(NamedTuple):
    """One point for each distinct confidence, from the strictest threshold to the loosest."""

    threshold: Floats
    coverage: Floats
    risk: Floats


class Threshold(NamedTuple):
    """Answers with at least this confidence are accepted; `bound` limits their error rate."""

    threshold: float
    accepted: int
    errors: int
    coverage: float
    bound: float


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> RiskCoverage:
    values, right, wrong = (column[::-1] for column in count_levels(confidence, correct))
    accepted = (right + wrong).cumsum()
    return RiskCoverage(values, accepted / accepted[-1], wrong.cumsum() / accepted)


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The mean risk over all coverages, averaged over every order of tied answers."""
    _, right, wrong = (column[::-1] for column in count_levels(confidence, correct))
    errors = np.repeat(wrong / (right + wrong), (right + wrong).astype(np.int64)).cumsum()
    return float(np.mean(errors / np.arange(1, errors.size + 1)))


def prediction_rejection_ratio(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """How far the AURC has come from a random order's (0) to a perfect one's (1). None with one class."""
    verdicts = np.asarray(correct, np.float64)
    random, perfect = 1 - float(verdicts.mean()), aurc(verdicts, verdicts)
    return (random - aurc(confidence, correct)) / (random - perfect) if 0 < random < 1 else None


def answers_needed(risk: float, delta: float) -> int:
    """The fewest accepted answers, all right, that can support this guarantee."""
    if not (0 < risk < 1 and 0 < delta < 1):
        raise ValueError(f"risk and delta must lie between 0 and 1, got {risk} and {delta}")
    return math.ceil(math.log(delta) / math.log1p(-risk))


def one_per_question(questions: Ints, seed: int) -> Ints:
    """A random row of each question. Its answers err together, and a guarantee needs independent ones."""
    shuffled = np.random.default_rng(seed).permutation(questions.size)
    return shuffled[np.unique(questions[shuffled], return_index=True)[1]]


def guaranteed_threshold(
    confidence: ArrayLike, correct: ArrayLike, risk: float = 0.05, delta: float = 0.05
) -> Threshold | None:
    """Learn-then-Test: with probability 1 - delta, accepted answers err at most `risk` of the time.

    The rows must be independent, so pass one answer for each question. None means that the data
    supports no threshold.
    """
    from scipy.special import betaincinv

    steps = _steps(confidence, correct, answers_needed(risk, delta))
    passed, level = None, 0.0
    for step, share in zip(steps, _start_shares(steps, risk, delta), strict=True):
        level += share * delta
        right = step.accepted - step.errors
        bound = float(betaincinv(step.errors + 1, right, 1 - level)) if right else 1.0
        if bound <= risk:
            coverage = step.accepted / steps[-1].accepted
            passed = Threshold(step.threshold, step.accepted, step.errors, coverage, bound)
        else:
            level = 0.0  # a step that passes hands its part of delta on; one that fails has spent it
    return passed


def threshold_summary(confidence: Floats, correct: ArrayLike, risk: float, delta: float) -> dict[str, Any]:
    """The guaranteed threshold with its intervals. With none: the reason, and the one that came closest."""
    total, needed = confidence.size, answers_needed(risk, delta)
    given = {"risk": risk, "delta": delta, "questions": total, "questions_needed": needed}
    if total < needed:
        reason = f"it takes at least {needed:,} questions, and there are {total:,}"
        return {"threshold": None, "cause": "few_questions", "reason": reason, **given}
    if found := guaranteed_threshold(confidence, correct, risk, delta):
        return {**_described(found, total), "bound": found.bound, **given}
    steps = _steps(confidence, correct, needed)
    rates = [share_interval(step.errors, step.accepted) for step in steps]
    # Of the steps that meet the risk, if any does, the one with the most evidence.
    step, rate = min(zip(steps, rates, strict=True), key=lambda pair: (pair[1].value >= risk, pair[1].high))
    seen = f"at {step.threshold} or more, {step.errors:,} of {step.accepted:,} are wrong ({rate.value:.1%})"
    if rate.value < risk:
        cause, reason = "unproven", f"{seen}, which meets the risk, but they are too few to prove it"
    elif len(steps) == 1:
        cause, reason = "ties", f"the confidence sets too few answers apart from the rest, and {seen}"
    else:
        cause, reason = "errors", f"even the most confident answers here miss the risk: {seen}"
    return {"threshold": None, "cause": cause, "reason": reason, "closest": _described(step, total), **given}


class _Step(NamedTuple):
    threshold: float
    accepted: int
    errors: int
    expected_errors: float  # if the confidences were calibrated


def _steps(confidence: ArrayLike, correct: ArrayLike, fewest: int) -> list[_Step]:
    """The thresholds to try, from strict to loose. They go by rank, so any scale gets as many."""
    values, right, wrong = (column[::-1] for column in count_levels(confidence, correct))
    accepted, errors, expected = np.cumsum([right + wrong, wrong, (right + wrong) * (1 - values)], axis=1)
    sizes = accepted[-1] / STEP_RATIO ** np.arange(math.log(accepted[-1], STEP_RATIO) + 1)
    below = np.append(values[1:], -1)
    return [
        _Step(_rounded_down(float(values[i]), below[i]), int(accepted[i]), int(errors[i]), expected[i])
        for i in np.unique(np.searchsorted(accepted, sizes))
        if accepted[i] >= fewest
    ]


def _start_shares(steps: list[_Step], risk: float, delta: float) -> Floats:
    """The part of delta with which a walk starts at each step. No verdict is read, so none of it is spent."""
    if not steps:
        return np.zeros(0)
    sizes = np.array([step.accepted for step in steps])
    # As many starts as leave the strictest one enough answers to pass on its share.
    starts = next(n for n in count(1) if sizes[-1] / START_RATIO**n < answers_needed(risk, delta / (n + 1)))
    places = np.searchsorted(sizes, sizes[-1] / START_RATIO ** np.arange(starts))
    shares = np.bincount(places, minlength=sizes.size) / starts
    slack = (risk * sizes - [step.expected_errors for step in steps]) / np.sqrt(risk * sizes)
    if slack.max() > 1:  # standard deviations
        shares *= 1 - CALIBRATED_SHARE
        shares[slack.argmax()] += CALIBRATED_SHARE
    return shares


def _rounded_down(value: float, below: float) -> float:
    """`value` in as few decimals, from two, as keep it above the next confidence `below`."""
    for digits in range(2, 16):
        nearest = round(value, digits)
        if below < (short := nearest if nearest <= value else round(nearest - 10**-digits, digits)):
            return short
    return value


def _described(kept: Threshold | _Step, total: int) -> dict[str, Any]:
    coverage, error = share_interval(kept.accepted, total), share_interval(kept.errors, kept.accepted)
    return {
        "threshold": kept.threshold,
        "accepted": kept.accepted,
        "errors": kept.errors,
        "coverage": coverage.value,
        "coverage_interval": coverage[1:],
        "error": error.value,
        "error_interval": error[1:],
    }
