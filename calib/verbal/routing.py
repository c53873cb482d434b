"""Which answers to redo, and what accuracy each budget of redone answers buys beside a random choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.metrics.intervals import mean_interval

CURVE_POINTS = 10


@dataclass(frozen=True)
class Route:
    """Row numbers within one group of answers."""

    chosen: np.ndarray  # least confident first
    random: np.ndarray  # as many again, drawn blindly, to measure what the confidence adds


def route(
    confidence: np.ndarray, *, threshold: float | None, budget: int | None, baseline: bool, seed: int
) -> Route:
    """At most `budget` rows, all below `threshold`. One with no confidence to vouch for it goes first."""
    ties, blind = np.random.default_rng(seed).spawn(2)
    known = np.nan_to_num(confidence, nan=-1.0)
    order = np.lexsort((ties.random(len(known)), known))
    if threshold is not None:
        order = order[known[order] < threshold]
    chosen = order[:budget]
    return Route(chosen, blind.permutation(len(known))[: len(chosen) if baseline else 0])


def accuracy_curve(
    first: np.ndarray, second: np.ndarray, questions: np.ndarray, plan: Route, budgets: Sequence[int]
) -> dict[str, Any]:
    """`first` and `second` are each row's correctness before and after it is redone, NaN where unknown.

    A row that was redone and could not be graded is left out at every budget, so that budgets compare.
    """
    known = ~np.isnan(first)
    known[plan.chosen] &= ~np.isnan(second[plan.chosen])
    counts = {"n": int(known.sum()), "ungraded": int((~known).sum())}
    # With no new answer graded, what is left is the confident rows, whose accuracy would only mislead.
    if not known.any() or (plan.chosen.size and not known[plan.chosen].any()):
        return {**counts, "accuracy_before": None, "accuracy": None, "gain": None, "curve": []}
    before = float(first[known].mean())
    change = np.where(known, second - first, np.nan)
    gains = np.zeros(len(first))
    gains[plan.chosen] = np.nan_to_num(change[plan.chosen])
    earned = np.concatenate([[0], gains[plan.chosen].cumsum()]) / known.sum()
    # The whole blind sample estimates the gain of one random row, which is less noisy than any single draw.
    blind = change[plan.random][~np.isnan(change[plan.random])]
    most = len(plan.chosen)
    points = budgets or np.linspace(0, most, CURVE_POINTS + 1).round().astype(int).tolist()
    curve = [
        {
            "budget": budget,
            "accuracy": before + float(earned[budget]),
            "random": before + budget / len(first) * float(blind.mean()) if blind.size else None,
        }
        for budget in sorted({0, *(min(point, most) for point in points)})
    ]
    return {
        **counts,
        "accuracy_before": before,
        "accuracy": before + float(earned[-1]),
        "gain": mean_interval(gains[known], questions[known]),
        "fixed": int((gains > 0).sum()),
        "broken": int((gains < 0).sum()),
        "curve": curve,
    }
