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
from matplotlib.patheffects import Normal
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from calib.report.blocks import Chart, Series

# Colour-blind safe, mostly from Okabe and Ito. Markers and dashes tell series apart without colour too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#3A3A3A", "#882255")
MARKERS = "os^DvPX<>*h"
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)))
MAX_MARKERS = 30
WIDTH, PLOT_HEIGHT = 5.6, 2.8  # inches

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
}


def render(chart: Chart, kinds: Sequence[str], styles: dict[str, int] | None = None) -> dict[str, bytes]:
    """An image of each kind. `styles` remembers each label's look from chart to chart."""
    images = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser draws SVG text in its own fonts
        figure = _draw(chart, {} if styles is None else styles)
        for kind in sorted(kinds, key="pdf".__eq__):
            # PDF is last, in outlines: publishers refuse Type 3 fonts, and embedding others is slow.
            for text in figure.findobj(Text) if kind == "pdf" else ():
                text.set_path_effects([Normal()])
            image = io.BytesIO()
            undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
            figure.savefig(image, format=kind, dpi=160, metadata=undated)
            images[kind] = image.getvalue()
    return images


def _draw(chart: Chart, styles: dict[str, int]) -> Figure:
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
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

    tick_height = _scale(axes, chart, names, np.unique(np.concatenate([[], *places])))
    labels = [_short(series.label, 64) for series in chart.series if series.label]
    _arrange(figure, axes, chart, tick_height, handles, labels if len(chart.series) > 1 else [])
    return figure


def _arrange(
    figure: Figure, axes: Axes, chart: Chart, tick_height: float, handles: list[Any], labels: list[str]
) -> None:
    """Margins in inches, from counts of characters: a layout engine would draw everything twice."""
    title = textwrap.wrap(_short(chart.title, 110), 56)
    columns = max(1, min(len(labels), 68 // (max(map(len, labels), default=0) + 6)))
    legend = 0.2 * -(-len(labels) // columns) + 0.12 * bool(labels)
    ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.yaxis.get_majorticklocs()))
    tick_width = 0.18 + 0.088 * max(map(len, ticks), default=0)
    left = max(0.22 + tick_width, 0.8 * tick_height)
    bottom, top = legend + 0.08 + 0.2 * bool(chart.x_label) + tick_height, 0.2 + 0.19 * len(title)
    height, plot_width = bottom + PLOT_HEIGHT + top, WIDTH - left - 0.25
    figure.set_size_inches(WIDTH, height)
    axes.set_position((left / WIDTH, bottom / height, plot_width / WIDTH, PLOT_HEIGHT / height))
    axes.set_title("", y=1)  # with a place given, matplotlib measures nothing to find one
    figure.text(0.01, 1 - 0.06 / height, "\n".join(title), va="top", size=11, weight="bold")
    axes.set_xlabel(_short(chart.x_label, 62))
    axes.xaxis.set_label_coords(0.5, -(tick_height + 0.04) / PLOT_HEIGHT)
    axes.set_ylabel(_short(chart.y_label, 42))
    axes.yaxis.set_label_coords(-tick_width / plot_width, 0.5)
    if labels:
        figure.legend(
            handles, labels, loc="lower center", ncols=columns, columnspacing=1.4, borderaxespad=0.1
        )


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


def _scale(axes: Axes, chart: Chart, names: list[str], places: np.ndarray) -> float:
    """Set the ticks of the x axis, and return their height in inches."""
    if chart.shaded_x:
        axes.axvspan(*chart.shaded_x, color="#9aa5b1", alpha=0.16, lw=0, zorder=0)
    whole = bool(np.all(places == places.round()))
    if names:
        ticks = [_short(name, 26) for name in names]
        crowded = max(map(len, ticks)) * len(ticks) > 50
        slanted: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axes.set_xticks(range(len(names)), ticks, **slanted)
        axes.grid(False, axis="x")
        return 0.26 + 0.055 * max(map(len, ticks)) * crowded
    if chart.log_x and (places := places[places > 0]).size:
        axes.set_xscale("log")
        if whole and places.size <= 12 and np.all(places[1:] >= 1.5 * places[:-1]):
            axes.set_xticks(places)
        else:
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if places[-1] < 1000 * places[0] else (1,))
            )
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    elif whole and places.size > 2:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return 0.26


def _short(text: str, limit: int) -> str:
    """One printable line, cut in the middle: long names tend to differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
