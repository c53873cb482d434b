"""Everything that `evaluate` measures, as the plain values of summary.json."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.metrics.calibration import HEADLINE, Floats, auprc, bin_index, headline, reliability
from calib.metrics.groups import Group
from calib.metrics.intervals import differences, estimate_metrics, mean_interval, summarised
from calib.metrics.recalibration import out_of_fold
from calib.metrics.selective import (
    aurc,
    one_per_question,
    prediction_rejection_ratio,
    risk_coverage,
    threshold_summary,
)
from calib.metrics.trends import trends
from calib.traces.cells import READOUTS
from calib.traces.scorers import wording_of

CURVE_POINTS = 200

Summary = dict[str, Any]


def evaluate(
    groups: Sequence[Group],
    *,
    baseline: str | None = None,
    bins: int = 10,
    risk: float = 0.05,
    delta: float = 0.05,
    seed: int = 0,
) -> Summary:
    """Each group's metrics, each scorer against `baseline`, and means over data sets."""
    pairs = check_and_pair(groups, baseline)
    measured = [_measure(group, bins, risk, delta, seed) for group in groups]
    compared = [_compare(before, after, bins, seed) for before, after in pairs]
    return {
        "groups": measured,
        "comparisons": [comparison for comparison in compared if comparison],
        "means": _means_over_datasets(measured),
        "trends": trends(groups),
    }


def curves(confidence: Floats, correct: np.ndarray, bins: int) -> Summary:
    """What the figures are drawn from."""
    curve = risk_coverage(confidence, correct)
    shown = np.unique(np.searchsorted(curve.coverage, np.linspace(0, 1, CURVE_POINTS + 1)[1:]))
    return {
        "reliability": {
            **reliability(confidence, correct, bins)._asdict(),
            "right": np.bincount(bin_index(confidence, bins)[correct], minlength=bins),
        },
        "risk_coverage": {name: values[shown] for name, values in curve._asdict().items()},
    }


def check_and_pair(groups: Sequence[Group], baseline: str | None) -> list[tuple[Group, Group]]:
    """The (before, after) pairs. Raises InputError if there is nothing to evaluate."""
    if not any(group.usable().num_rows for group in groups):
        ungraded = all(group.rows["correct"].null_count == group.rows.num_rows for group in groups)
        fix = "Add verdicts with `calib grade`." if ungraded else "Add confidences with `calib score`."
        raise InputError(f"No row has both a confidence and a verdict in `correct`. {fix}")
    scorers = list(dict.fromkeys(group.keys["scorer"] for group in groups))
    if baseline is not None and baseline not in scorers:
        raise InputError(f"--baseline {baseline} is not among the scorers: {', '.join(map(str, scorers))}.")
    scorers.sort(key=lambda scorer: (scorer != (baseline or "base"), not str(scorer).startswith("base,")))
    families = defaultdict(list)
    for group in sorted(groups, key=lambda group: scorers.index(group.keys["scorer"])):
        if group.usable().num_rows:
            families[group.family].append(group)
    return [pair for family in families.values() for pair in _pairs(family, by_wording=baseline is None)]


def _pairs(family: list[Group], *, by_wording: bool) -> list[tuple[Group, Group]]:
    """Each against the first of its wording, or against the first of all if it alone has that wording."""
    alike = defaultdict(list)
    for group in family:
        alike[wording_of(group.rows) if by_wording else None].append(group)
    pairs = []
    for first, *others in alike.values():
        if others:
            pairs += [(first, other) for other in others]
        elif first is not family[0]:
            pairs.append((family[0], first))
    return pairs


def _arrays(rows: pa.Table) -> tuple[np.ndarray, ...]:
    return tuple(rows[name].to_numpy() for name in ("confidence", "correct", "question_index"))


def _measure(group: Group, bins: int, risk: float, delta: float, seed: int) -> Summary:
    rows, usable = group.rows, group.usable()
    graded = rows.num_rows - rows["correct"].null_count
    statuses = pc.value_counts(rows["status"]).to_pylist() if "status" in rows.column_names else []
    counts = {
        "name": group.name,
        "keys": group.keys,
        "n": usable.num_rows,
        **dict.fromkeys(HEADLINE),
        "rows": rows.num_rows,
        "not_graded": rows.num_rows - graded,
        "no_confidence": graded - usable.num_rows,
        "accuracy_of_graded": pc.mean(rows["correct"]).as_py(),
        "statuses": {entry["values"]: entry["counts"] for entry in statuses if entry["values"]},
    }
    if not usable.num_rows:
        return counts
    p, y, questions = _arrays(usable)
    recalibrated = out_of_fold(p, y, questions, seed)
    return counts | {
        **summarised(estimate_metrics(p, y, questions, bins=bins, seed=seed)),
        "mean_confidence": float(p.mean()),
        "auprc_right": auprc(p, y),
        "auprc_wrong": auprc(p, y, of_wrong=True),
        "aurc": aurc(p, y),
        "prr": prediction_rejection_ratio(p, y),
        "level_mass": pc.mean(rows["level_mass"]).as_py() if "level_mass" in rows.column_names else None,
        "readouts": _readouts(group, bins),
        "recalibrated": {name: headline(fitted, y, bins) for name, fitted in recalibrated.items()},
        "threshold": _threshold(group, usable, risk, delta, seed),
        **curves(p, y, bins),
    }


def _readouts(group: Group, bins: int) -> Summary:
    readouts = {}
    for name, column in READOUTS.items():
        if column in group.rows.column_names and (rows := group.usable(column)).num_rows:
            p, y, _ = _arrays(rows)
            readouts[name] = {"n": rows.num_rows, **headline(p, y, bins)}
    return readouts


def _threshold(group: Group, usable: pa.Table, risk: float, delta: float, seed: int) -> Summary:
    p, y, questions = _arrays(usable.sort_by("answer_index"))
    drawn = one_per_question(questions, seed)
    rows = group.rows
    same = (n for n, c in READOUTS.items() if c in rows.column_names and rows[c].equals(rows["confidence"]))
    return {
        **threshold_summary(p[drawn], y[drawn], risk, delta),
        "holds_for": {
            **{
                name: _distinct(rows, name)
                for name in ("model", "answered_by", "dataset", "scorer", "adapter")
            },
            "readout": next(same, "given"),
        },
    }


def _distinct(rows: pa.Table, name: str) -> str | list[str] | None:
    values = sorted(rows[name].unique().drop_null().to_pylist()) if name in rows.column_names else []
    return values[0] if len(values) == 1 else values or None


def _compare(before: Group, after: Group, bins: int, seed: int) -> Summary | None:
    """Over the answers that both scored."""
    sides = before.usable(), after.usable()
    _, *shared = np.intersect1d(*(rows["answer_index"].to_numpy() for rows in sides), return_indices=True)
    if not shared[0].size:
        return None
    old, new = (_arrays(rows.take(index)) for rows, index in zip(sides, shared, strict=True))
    changes = differences(*(estimate_metrics(*side, bins=bins, seed=seed) for side in (old, new)))
    measured = [
        {"name": group.name, **headline(p, y, bins)} for group, (p, y, _) in ((before, old), (after, new))
    ]
    # What is left once both are on scale: a wrong level is mended from a few labels, a poor ranking is not.
    errors = [
        (fitted - y) ** 2
        for p, y, questions in (old, new)
        for fitted in out_of_fold(p, y, questions, seed, ["platt"]).values()
    ]
    changes["brier_recalibrated"] = mean_interval(errors[1] - errors[0], old[2], seed) if errors else None
    for side, squared in zip(measured, errors or [None, None], strict=True):
        side["brier_recalibrated"] = None if squared is None else float(squared.mean())
    return {
        "before": measured[0],
        "after": measured[1],
        "n": shared[0].size,
        "difference": {name: interval and interval._asdict() for name, interval in changes.items()},
    }


def _means_over_datasets(groups: Sequence[Summary]) -> list[Summary]:
    """Each data set weighs the same, as in the papers' tables."""
    alike = defaultdict(list)
    for group in groups:
        if group["n"] and "dataset" in group["keys"]:
            alike[tuple(item for item in group["keys"].items() if item[0] != "dataset")].append(group)
    means = []
    for keys, members in alike.items():
        if len(members) > 1:
            columns = {name: [member[name] for member in members] for name in HEADLINE}
            metrics = {name: None if None in values else fmean(values) for name, values in columns.items()}
            means.append({"keys": dict(keys), "datasets": len(members), **metrics})
    return means
