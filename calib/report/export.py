"""A table as CSV or LaTeX, with users' text kept as text."""

import csv
import io
import math
import re
from collections.abc import Sequence

from calib.report.blocks import Cell, Table, format_cell

INTERVAL = re.compile(r"(\S+) \[(?P<low>\S+), (?P<high>\S+)\]")
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # \\ would take either as its argument
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "\r": " ",
    }
)


def to_csv(table: Table) -> str:
    """A column of intervals becomes three: the value, `low` and `high`."""
    columns: list[list[Cell]] = []
    for i, (name, numeric) in enumerate(zip(table.columns, table.numeric_columns(), strict=True)):
        cells = [row[i] for row in table.rows]
        intervals = [INTERVAL.fullmatch(str(cell)) for cell in cells]
        if numeric and any(intervals):
            columns.append([name, *(m[1] if m else cell for m, cell in zip(intervals, cells, strict=True))])
            columns += [[f"{name} {end}", *(m and m[end] for m in intervals)] for end in ("low", "high")]
        else:
            columns.append([name, *cells])
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in zip(*columns, strict=True))
    return text.getvalue()


def to_latex(table: Table) -> str:
    """A `table` environment. It needs the booktabs package."""
    cells: list[Sequence[Cell]] = [table.columns, *table.rows]
    header, *rows = (" & ".join(format_cell(cell).translate(LATEX) for cell in row) + r" \\" for row in cells)
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric_columns())
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{table.title.translate(LATEX)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _inert(cell: Cell) -> Cell:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str):
        is_formula = re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"[+-][\d.]+%?", cell)
        return f"'{cell}" if is_formula else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell
