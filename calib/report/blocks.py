"""What a report is made of. Plain data, so that a page can be stored, merged and drawn again."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Cell = str | int | float | None

# A number that is already text, perhaps with a unit or an interval: 12%, 3.1x, +0.02 [0.01, 0.03].
FORMATTED_NUMBER = re.compile(r"|n/a|[+<-]?\d[\d.,e/+-]{0,20}[%x]?( \[[\d.,%+ -]+\])?")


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
    folded: bool = False  # closed on the page until clicked

    def numeric_columns(self) -> list[bool]:
        return [
            all(FORMATTED_NUMBER.fullmatch(format_cell(row[i])) for row in self.rows)
            for i in range(len(self.columns))
        ]

    def without_intervals(self) -> "Table":
        def bare(cell: Cell) -> Cell:
            return (
                cell.partition(" [")[0]
                if isinstance(cell, str) and FORMATTED_NUMBER.fullmatch(cell)
                else cell
            )

        return replace(self, rows=[[bare(cell) for cell in row] for row in self.rows])


@dataclass
class Note:
    text: str


@dataclass
class Section:
    title: str
    finding: str
    blocks: list[Chart | Table | Note] = field(default_factory=list)


def format_cell(cell: Cell) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "n/a"
    if isinstance(cell, float):
        return f"{cell:,.3f}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def format_interval(interval: Sequence[float] | None, sign: str = "") -> str | None:
    """(value, low, high) as a cell. Pass `sign="+"` for a difference."""
    return None if interval is None else "{:{s}.3f} [{:{s}.3f}, {:{s}.3f}]".format(*interval, s=sign)
