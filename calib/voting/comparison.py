"""Methods and stopping rules against majority, with the question as the unit of every test."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from calib.metrics.intervals import assign_folds
from calib.metrics.significance import compare_paired, paired_interval
from calib.voting.findings import REPLAYED, Columns, Findings
from calib.voting.options import VoteOptions
from calib.voting.sample_set import known_mean, pool, ratio

FOLDS = 5


def compare(findings: Sequence[Findings]) -> dict[str, Any]:
    verdicts = _pooled(findings, lambda one: one.verdicts)
    over_budgets = _pooled(
        findings, lambda one: {method: known_mean(known_mean(v, 0), 0) for method, v in one.scaling.items()}
    )
    pairs = [("cdg", method) for method in over_budgets if method != "cdg" and "cdg" in over_budgets]
    pairs = pairs or [(method, "majority") for method in over_budgets if method != "majority"]
    return {
        "accuracy": {method: float(known_mean(values)) for method, values in verdicts.items()},
        "minus_majority": {
            m: paired_interval(verdicts[m] - verdicts["majority"]) for m in verdicts if m != "majority"
        },
        "tests": [
            {"method": one, "against": other, "over": over}
            | compare_paired(values[one], values[other])._asdict()
            for over, values in (("all traces", verdicts), ("all budgets", over_budgets))
            for one, other in pairs
            if not np.isnan(verdicts["majority"]).all()
        ],
        "stopping": _stopping(findings),
    }


def recommend(findings: Sequence[Findings], options: VoteOptions) -> dict[str, Any]:
    """Majority, unless choosing the best method on other questions clearly beats it."""
    verdicts = _pooled(findings, lambda one: {method: one.verdicts[method] for method in one.votes})
    if any(options.weights.is_unproven(one.sample_set) for one in findings):
        verdicts.pop("cdg", None)
    methods, graded = list(verdicts), ~np.isnan(verdicts["majority"])
    if len(methods) == 1 or graded.sum() < FOLDS:
        return {"method": "majority", "best_method": None, "held_out_minus_majority": None}
    # Where a method has no verdict, majority answers for it.
    gains = np.nan_to_num(np.array(list(verdicts.values())) - verdicts["majority"])[:, graded]
    fold = assign_folds(None, gains.shape[1], FOLDS, options.seed)
    by_fold = np.array([gains[:, fold != one].sum(1).argmax() for one in range(FOLDS)])
    held_out, best = (
        paired_interval(gains[by_fold[fold], np.arange(fold.size)]),
        methods[gains.sum(1).argmax()],
    )
    return {
        "method": best if held_out and held_out.low > 0 else "majority",
        "best_method": best,
        "held_out_minus_majority": held_out,
    }


def _stopping(findings: Sequence[Findings]) -> dict[str, Any]:
    """Each rule at the largest budget."""

    def replayed(field: str) -> Columns:
        return _pooled(
            findings, lambda one: {r: known_mean(getattr(v, field)[-1], 0) for r, v in one.replays.items()}
        )

    results = {name: replayed(field) for name, field in REPLAYED.items()}
    correct, tokens = results["accuracy"], results["tokens"]
    return {
        rule: {
            "budget": max(one.budgets[-1] for one in findings),
            **findings[0].rules[rule].arguments,
            **{name: float(known_mean(values[rule])) for name, values in results.items()},
            "minus_majority": paired_interval(correct[rule] - correct["majority"]),
            "token_share": float(ratio(known_mean(tokens[rule]), known_mean(tokens["majority"]))),
        }
        for rule in correct
    }


def _pooled(findings: Sequence[Findings], columns_of: Callable[[Findings], Columns]) -> Columns:
    """The columns that all of them have."""
    columns = [columns_of(one) for one in findings]
    shared = [name for name in columns[0] if all(name in other for other in columns)]
    stacked = [np.array([own[name] for name in shared]) for own in columns]
    return dict(zip(shared, pool([one.sample_set for one in findings], stacked), strict=True))
