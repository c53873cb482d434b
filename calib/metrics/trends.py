"""Accuracy and confidence from period to period, and where they really changed."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calib.metrics.calibration import Floats
from calib.metrics.groups import Group

# The chance that a trend with no change is marked with one.
FALSE_ALARM = 0.02
MIN_QUESTIONS = 30  # on each side of a change


def trends(groups: Sequence[Group]) -> list[dict[str, Any]]:
    """One for each run of groups that differ in their period alone. `groups` stand in order of time."""
    runs = defaultdict(list)
    for group in groups:
        if group.period and group.usable().num_rows:
            runs[group.apart_from_period].append(group)
    return [_trend(" / ".join(filter(None, keys)), run) for keys, run in runs.items() if len(run) > 1]


def _trend(name: str, run: Sequence[Group]) -> dict[str, Any]:
    periods = [group.period.label for group in run if group.period]
    means = [_question_means(group) for group in run]
    series = {
        "accuracy": [right for right, _ in means],
        "overconfidence": [sure - right for right, sure in means],
    }
    changes = [
        {"metric": metric, "period": periods[start], "before": before, "after": after}
        for metric, values in series.items()
        for start, before, after in _changes(values, FALSE_ALARM / len(series))
    ]
    return {"name": name, "periods": periods, "groups": [group.name for group in run], "changes": changes}


def _question_means(group: Group) -> tuple[Floats, Floats]:
    rows = group.usable()
    _, index, sizes = np.unique(rows["question_index"].to_numpy(), return_inverse=True, return_counts=True)
    right, sure = (np.bincount(index, rows[name].to_numpy()) / sizes for name in ("correct", "confidence"))
    return right, sure


def _changes(values: Sequence[Floats], false_alarm: float) -> list[tuple[int, float, float]]:
    """The periods from which the mean differs, each with the mean of the stretch before and after."""
    from scipy.special import ndtri

    # Binary segmentation: cut at the clearest change, and look again on each side. Bonferroni over the cuts.
    bar = -ndtri(false_alarm / 2 / (len(values) - 1))

    def cuts(start: int, end: int) -> list[int]:
        whole = np.concatenate(values[start:end])
        before = np.cumsum([part.size for part in values[start:end]])[:-1]
        after = whole.size - before
        excess = np.cumsum(whole - whole.mean())[before - 1]
        z = np.abs(excess) / np.sqrt((whole.var() + 1e-12) * before * after / whole.size)
        z[np.minimum(before, after) < MIN_QUESTIONS] = 0
        if not z.size or z.max() <= bar:
            return []
        cut = start + 1 + int(z.argmax())
        return [*cuts(start, cut), cut, *cuts(cut, end)]

    found = cuts(0, len(values))
    levels = [float(np.concatenate(values[a:b]).mean()) for a, b in pairwise([0, *found, len(values)])]
    return list(zip(found, levels, levels[1:], strict=False))
