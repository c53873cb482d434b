"""A chart as SVG, PNG or PDF, in the one style that every figure has."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from itertools import count
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from calib.report.blocks import Chart, Series

# Okabe and Ito's colour-blind safe set. Markers and dashes tell series apart without colour too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#3A3A3A")
MARKERS = "os^DvPX<>*h"
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)))
MAX_MARKERS = 30

STYLE: Any = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,  # users' text may hold a $
    "text.color": "#1f2933",
    "axes.labelcolor": "#3e4c59",
    "axes.edgecolor": "#9aa5b1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf1",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "calib",
    "pdf.fonttype": 42,
}


def render(chart: Chart, kind: str, styles: dict[str, int] | None = None) -> bytes:
    """`styles` remembers each label's look, so that it stays the same from chart to chart."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser draws SVG text in its own fonts
        image = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
        _draw(chart, {} if styles is None else styles).savefig(image, format=kind, dpi=160, metadata=undated)
        return image.getvalue()


def _draw(chart: Chart, styles: dict[str, int]) -> Figure:
    labelled = [series for series in chart.series if series.label] if len(chart.series) > 1 else []
    labels = [_short(series.label, 64) for series in labelled]
    columns = max(1, min(len(labels), 68 // (max(map(len, labels), default=0) + 6)))
    figure = Figure(figsize=(5.6, 3.7 + 0.2 * -(-len(labels) // columns)), layout="constrained")
    axes = figure.add_subplot(xlabel=_short(chart.x_label, 70), ylabel=_short(chart.y_label, 44))
    title = textwrap.fill(_short(chart.title, 110), 56)
    figure.suptitle(title, x=0.015, ha="left", fontsize=11, fontweight="bold")

    names = list(dict.fromkeys(x for series in chart.series for x in series.x if isinstance(x, str)))
    places = [
        np.array([names.index(x) if isinstance(x, str) else x for x in s.x], float) for s in chart.series
    ]
    bars = [i for i, series in enumerate(chart.series) if series.kind == "bar"]
    gaps = np.diff(np.unique(np.concatenate([[], *(places[i] for i in bars)])))
    width = 0.84 * (gaps.min() if gaps.size else 1) / max(1, len(bars))
    handles = []
    for i, (series, style) in enumerate(zip(chart.series, _assign(chart.series, styles), strict=True)):
        shift = (bars.index(i) - (len(bars) - 1) / 2) * width if i in bars else 0
        handle = _plot(axes, series, places[i] + shift, style, width)
        handles += [handle] if series.label else []

    _scale(axes, chart, names, np.unique(np.concatenate([[], *places])))
    if labels:
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.4)
    return figure


def _assign(all_series: Sequence[Series], styles: dict[str, int]) -> list[int]:
    taken: list[int] = []
    for series in all_series:
        if series.kind == "reference":
            taken.append(-1 - sum(style < 0 for style in taken))
            continue
        style = styles.get(series.label)
        if style is None or style in taken:
            reserved = {*taken, *(styles.get(other.label) for other in all_series)}
            style = next(free for free in count() if free not in reserved)
            styles.setdefault(series.label, style)
        taken.append(style)
    return taken


def _plot(axes: Axes, series: Series, x: np.ndarray, style: int, width: float) -> Any:
    y = np.array(series.y, float)
    if series.kind == "reference":
        return axes.plot(x, y, color="#7b8794", lw=1.1, ls=("--", ":", "-.")[(-1 - style) % 3], zorder=1.5)[0]
    colour, cycle = COLOURS[style % len(COLOURS)], style // len(COLOURS)
    if series.low is not None and series.high is not None:
        low, high = np.array(series.low, float), np.array(series.high, float)
        if series.kind in ("bar", "points"):
            axes.vlines(x, low, high, color="#1f2933" if series.kind == "bar" else colour, lw=1.2, zorder=3)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
    if series.kind == "bar":
        hatch = ("", "///", "...")[cycle % 3]
        return axes.bar(x, y, width, color=colour, hatch=hatch, edgecolor="white", lw=0.4)
    marked = series.kind == "points" or (series.kind == "line" and x.size <= MAX_MARKERS)
    return axes.plot(
        x,
        y,
        color=colour,
        lw=1.7,
        ls="none" if series.kind == "points" else DASHES[cycle % len(DASHES)],
        marker=MARKERS[style % len(MARKERS)] if marked else "",
        ms=4.5,
        drawstyle="steps-mid" if series.kind == "step" else "default",
    )[0]


def _scale(axes: Axes, chart: Chart, names: list[str], places: np.ndarray) -> None:
    if names:
        crowded = max(map(len, names)) * len(names) > 56
        ticks = [_short(name, 26) for name in names]
        axes.set_xticks(range(len(names)), ticks, rotation=35 * crowded, ha="right" if crowded else "center")
        axes.grid(False, axis="x")
    elif chart.log_x:
        axes.set_xscale("log")
        if places.size <= 12:
            axes.set_xticks(places)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    elif places.size > 2 and np.all(places == places.round()):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if chart.shaded_x:
        axes.axvspan(*chart.shaded_x, color="#9aa5b1", alpha=0.16, lw=0, zorder=0)


def _short(text: str, limit: int) -> str:
    """One printable line, cut in the middle: long names tend to differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
