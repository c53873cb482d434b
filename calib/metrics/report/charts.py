"""The figures of `evaluate`: reliability diagrams, confidence histograms and risk-coverage curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from calib.metrics.evaluation import Summary
from calib.metrics.intervals import Z
from calib.report.blocks import Chart, Note, Series

MAX_SERIES = 6
MAX_PANELS = 12
MAX_TICKS = 16

Panel = dict[str, Summary]


def charts(groups: Mapping[str, Summary]) -> list[Chart | Note]:
    panels = _panels(groups)
    shown = panels[:MAX_PANELS]
    blocks: list[Chart | Note] = [draw(*panel) for panel in shown for draw in (_reliability, _histogram)]
    blocks += [_risk_coverage(*panel) for panel in shown]
    if len(panels) > len(shown):
        drawn = sum(len(panel) for _, panel in shown)
        blocks.append(
            Note(f"Figures show {drawn} of {len(groups)} groups. summary.json has the curves of all.")
        )
    return blocks


def trend_charts(summary: Summary) -> list[Chart]:
    groups = {group["name"]: group for group in summary["groups"]}
    drawn = []
    for trend in summary["trends"][:MAX_PANELS]:
        members = [groups[name] for name in trend["groups"]]
        x, x_label = _time_axis(trend["periods"])
        low, high = zip(*(group["intervals"]["accuracy"] for group in members), strict=True)
        series = [
            Series("accuracy", x, [group["accuracy"] for group in members], low=low, high=high),
            Series("mean confidence", x, [group["mean_confidence"] for group in members]),
        ]
        for period in dict.fromkeys(change["period"] for change in trend["changes"]):
            between = trend["periods"].index(period) - 0.5
            series.append(Series(f"change, from {period}", [between, between], [0, 1], "reference"))
        suffix = f": {trend['name']}" * (len(summary["trends"]) > 1)
        caption = "An upright line marks a change too large for chance. The band is a 95% interval."
        drawn.append(Chart(f"trend{suffix}", f"Over time{suffix}", x_label, "Share", series, caption))
    return drawn


def _time_axis(periods: Sequence[str]) -> tuple[Sequence[str] | Sequence[float], str]:
    """Places and the axis's label. Many periods are counted, since their names would overlap."""
    if len(periods) <= MAX_TICKS:
        return periods, ""
    return list(range(len(periods))), f"Periods, from {periods[0]} to {periods[-1]}"


def _panels(groups: Mapping[str, Summary]) -> list[tuple[str, Panel]]:
    """Scorers of the same answers share a figure. Other groups do too, a few at a time."""
    families: dict[tuple[str | None, ...], Panel] = defaultdict(dict)
    for group in groups.values():
        *family, scorer = group["keys"].values()
        families[tuple(family)][scorer or "(none)"] = group
    if len(families) in (1, len(groups)):
        named = {"": dict(groups)}
    else:
        varying = [len(set(values)) > 1 for values in zip(*families, strict=True)]
        named = {
            " / ".join(
                value or "(none)" for value, varies in zip(family, varying, strict=True) if varies
            ): panel
            for family, panel in families.items()
        }
    panels = []
    for name, panel in named.items():
        items, pieces = list(panel.items()), -(-len(panel) // MAX_SERIES)
        for piece in range(pieces):
            suffix = (f": {name}" if name else "") + (f" ({piece + 1} of {pieces})" if pieces > 1 else "")
            panels.append((suffix, dict(items[piece * MAX_SERIES :][:MAX_SERIES])))
    return panels


def _reliability(suffix: str, panel: Panel) -> Chart:
    series = []
    for label, group in panel.items():
        filled = np.asarray(group["reliability"]["counts"]) > 0
        n, x, y = (
            np.asarray(group["reliability"][name], float)[filled]
            for name in ("counts", "confidence", "accuracy")
        )
        line = Series(label, x.tolist(), y.tolist())
        if len(panel) <= 2:
            # Wilson's interval shows which points rest on few answers.
            centre, spread = y + Z**2 / (2 * n), Z * np.sqrt(y * (1 - y) / n + Z**2 / (4 * n**2))
            line.low, line.high = (((centre + side * spread) / (1 + Z**2 / n)).tolist() for side in (-1, 1))
        series.append(line)
    series.append(Series("calibrated", [0, 1], [0, 1], "reference"))
    caption = "Below the diagonal, answers are right less often than their confidence says."
    caption += " Bands are 95% intervals." if len(panel) <= 2 else ""
    return Chart(f"reliability{suffix}", f"Reliability{suffix}", "Confidence", "Accuracy", series, caption)


def _histogram(suffix: str, panel: Panel) -> Chart:
    counts = {
        label: np.asarray(group["reliability"]["counts"]) / group["n"] for label, group in panel.items()
    }
    caption = "A confidence that is always the same cannot tell right answers from wrong ones."
    if len(panel) == 1:
        (group,), (total,) = panel.values(), counts.values()
        right = np.asarray(group["reliability"]["right"]) / group["n"]
        counts = {"right": right, "wrong": total - right}
        caption = "The further apart right and wrong answers lie, the more the confidence is worth."
    series = [
        Series(label, ((np.arange(shares.size) + 0.5) / shares.size).tolist(), shares.tolist(), "bar")
        for label, shares in counts.items()
    ]
    return Chart(
        f"histogram{suffix}", f"Confidence{suffix}", "Confidence", "Share of answers", series, caption
    )


def _risk_coverage(suffix: str, panel: Panel) -> Chart:
    series = []
    for label, group in panel.items():
        series.append(Series(label, group["risk_coverage"]["coverage"], group["risk_coverage"]["risk"]))
    risk = group["threshold"]["risk"]
    series.append(Series(f"{risk * 100:g}% wrong", [0, 1], [risk, risk], "reference"))
    caption = "Keep the most confident answers, and hand the rest to a person or a stronger model."
    axes = "Share of answers kept", "Share of those that are wrong"
    return Chart(f"risk-coverage{suffix}", f"Risk against coverage{suffix}", *axes, series, caption)
