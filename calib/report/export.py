"""A table as CSV or LaTeX, with users' text kept as text."""

import csv
import io
import math
import re

from calib.report.blocks import Cell, Table, format_cell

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
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in [table.columns, *table.rows])
    return text.getvalue()


def to_latex(table: Table) -> str:
    """A `table` environment. It needs the booktabs package."""
    header, *rows = (
        " & ".join(format_cell(cell).translate(LATEX) for cell in row) + r" \\"
        for row in [table.columns, *table.rows]
    )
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
