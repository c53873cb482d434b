"""What a report is made of. Plain data, so that a page can be stored, merged and drawn again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Cell = str | int | float | None


@dataclass
class Series:
    label: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    kind: Literal["line", "bar", "step", "points", "reference"] = "line"
    low: Sequence[float | None] | None = None
    high: Sequence[float | None] | None = None


@dataclass
class Chart:
    name: str  # the stem of its file in figures/
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    caption: str = ""
    log_x: bool = False
    shaded_x: tuple[float, float] | None = None
    pdf: bool = False


@dataclass
class Table:
    name: str  # the stem of its files in tables/, if exported
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    caption: str = ""
    export: bool = False
    headline: bool = False  # also printed in the terminal


@dataclass
class Note:
    text: str


@dataclass
class Section:
    title: str
    finding: str
    blocks: list[Chart | Table | Note] = field(default_factory=list)


def format_cell(cell: Cell) -> str:
    if cell is None:
        return "n/a"
    if isinstance(cell, float):
        return f"{cell:,.3f}"
    return f"{cell:,}" if isinstance(cell, int) else cell
