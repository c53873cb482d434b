"""Whether a policy's promise still holds on new answers, and how far its confidences have moved."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.metrics.calibration import Floats, bin_index
from calib.metrics.evaluation import Summary
from calib.metrics.groups import Group
from calib.metrics.intervals import Interval, Z, share_interval
from calib.metrics.selective import one_per_question
from calib.policy.model import Policy
from calib.policy.signals import scalars
from calib.traces.files import concat
from calib.traces.schema import with_columns
from calib.traces.scorers import POLICY

BINS = 10


def rescored(rows: pa.Table, policy: Policy) -> pa.Table:
    """With the policy's confidence. Rows that it has scored keep theirs, and need no signals."""
    scored = policy.apply(rows)
    if not {POLICY, "confidence"} <= set(rows.column_names):
        return scored
    own = pc.equal(rows[POLICY].cast(pa.string()), policy.id).fill_null(False)
    confidence = pc.if_else(own, rows["confidence"], scored["confidence"])
    return policy.scorer.attribute(with_columns(scored, confidence=confidence))


def distribution(confidence: Floats) -> dict[str, Any]:
    shares = np.bincount(bin_index(confidence, BINS), minlength=BINS) / confidence.size
    mean, variance = float(confidence.mean()), float(confidence.var())
    return {"n": confidence.size, "mean": mean, "variance": variance, "histogram": shares.tolist()}


def check_scored(groups: list[Group], policy: Policy) -> None:
    if all(group.rows["confidence"].null_count == len(group.rows) for group in groups):
        raise InputError(
            f"No row has all the signals of policy {policy.id}: {', '.join(policy.signals)}. Add them with "
            f"`calib score --policy`. If `confidence` is already this policy's, "
            f"give its id in a column {POLICY}."
        )


def watch(groups: list[Group], policy: Policy, *, delta: float = 0.05, seed: int = 0) -> Summary:
    """While the promise holds, `broken` is true with probability `delta` at most.

    It is made for all answers together, so a group that errs more does not break it. The latest
    period does, since older ones would hide a recent fault. Each of the two tests spends half of delta.
    """

    def check(name: str, members: list[Group]) -> Summary:
        columns = ["confidence", "correct", "question_index", "answer_index"]
        rows = concat([group.rows.select(columns) for group in members]).sort_by("answer_index")
        return {"name": name, **_promise(rows, policy, delta, seed), **_shift(rows, policy, seed)}

    checks = {"overall": check("all answers", groups)}
    periods = [group.period for group in groups if group.period and group.usable().num_rows]
    if len(set(periods)) > 1:
        latest = max(periods)
        checks["latest"] = check(latest.label, [group for group in groups if group.period == latest])
    return {
        "id": policy.id,
        "threshold": policy.threshold,
        "risk": policy.risk,
        "delta": delta,
        "broken": any(found["verdict"] == "broken" for found in checks.values()),
        **checks,
        "groups": [check(group.name, [group]) for group in groups] if len(groups) > 1 else [],
        "fitted": {**policy.reference, "coverage": policy.guarantee.get("coverage")},
    }


def _promise(rows: pa.Table, policy: Policy, delta: float, seed: int) -> Summary:
    if policy.threshold is None:
        return {"verdict": "no threshold"}
    graded = rows.filter(rows["correct"].is_valid())
    if not len(graded):
        return {"verdict": "no labels"}
    drawn = graded.take(one_per_question(graded["question_index"].to_numpy(), seed))
    wrong = ~drawn["correct"].to_numpy()[scalars(drawn["confidence"]) >= policy.threshold]
    if not wrong.size:
        return {"verdict": "none accepted"}
    error = share_interval(int(wrong.sum()), wrong.size, delta)
    verdict = "broken" if error.low > policy.risk else "holds" if error.high <= policy.risk else "undecided"
    return {"verdict": verdict, "accepted": wrong.size, "errors": wrong.sum(), "error": error._asdict()}


def _shift(rows: pa.Table, policy: Policy, seed: int) -> Summary:
    drawn = scalars(rows["confidence"])[one_per_question(rows["question_index"].to_numpy(), seed)]
    confidence = drawn[~np.isnan(drawn)]
    shift: Summary = {"rows": len(rows), "no_confidence": rows["confidence"].null_count}
    if not confidence.size:
        return shift
    now, then = distribution(confidence), policy.reference
    # If nothing has moved, both have the variance that was measured on the larger.
    variance = max(now, then, key=lambda side: side["n"])["variance"]
    change, margin = now["mean"] - then["mean"], Z * math.sqrt(variance * (1 / now["n"] + 1 / then["n"]))
    shift |= {
        "confidence": now,
        "confidence_change": Interval(change, change - margin, change + margin)._asdict(),
    }
    if policy.threshold is not None:
        coverage = share_interval(int((confidence >= policy.threshold).sum()), confidence.size)
        fitted = Interval(policy.guarantee["coverage"], *policy.guarantee["coverage_interval"])
        shift |= {"coverage": coverage._asdict(), "coverage_change": _difference(coverage, fitted)._asdict()}
    return shift


def _difference(new: Interval, old: Interval) -> Interval:
    """Newcombe's interval for the difference of two independent shares."""
    change = new.value - old.value
    below = math.hypot(new.value - new.low, old.high - old.value)
    above = math.hypot(new.high - new.value, old.value - old.low)
    return Interval(change, change - below, change + above)
