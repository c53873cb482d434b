"""One sheet of an Excel workbook, as the text that was typed into its cells."""

import re
import warnings
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any
from zipfile import BadZipFile

from calib.errors import InputError
from calib.storage import Location
from calib.traces.grid import SAMPLE_ROWS, Cells, find_header
from calib.traces.options import FileOptions, note

MAX_CELLS = 50_000_000


def sheet_rows(source: Location, options: FileOptions) -> Iterator[Cells]:
    """The header, and the rows below it."""
    sheet = _choose_sheet(_sheets(source, values=False), source, options)
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise InputError(
            f"{source}: the sheet {sheet.title} spans {sheet.dimensions}, which is too much. Save it as CSV."
        )
    if formulas := [cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]:
        sheet = next(other for other in _sheets(source, values=True) if other.title == sheet.title)
    for formula in formulas:
        if (cell := sheet[formula.coordinate]).value is None and cell.data_type != "str":
            raise InputError(
                f"{source}: the cell {cell.coordinate} holds a formula that was never worked out. Open the "
                "workbook and save it or, if the cell is text that begins with =, write the file as CSV."
            )
    rows = list(_rows(sheet))
    for merged in sheet.merged_cells.ranges:  # what spans several rows is said of each
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    if not (given := list(options.get("header") or ())):
        return iter(rows[find_header(rows[:SAMPLE_ROWS]).titles :])
    if any(any(row[len(given) :]) for row in rows):
        raise InputError(f"{source} has more columns than the {len(given)} that --columns names.")
    return iter([given, *rows])


def _sheets(source: Location, values: bool) -> list[Any]:
    """With each formula's last result, or with the formula itself."""
    import openpyxl

    try:
        with source.open() as file, warnings.catch_warnings(action="ignore"):  # of styles and extensions
            return openpyxl.load_workbook(file, data_only=values).worksheets
    except (BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {source} as a workbook: {error}. Save it anew, or as CSV.") from None


def _choose_sheet(sheets: list[Any], source: Location, options: FileOptions) -> Any:
    """The one that is named, or else the only one that holds a table."""
    titles = ", ".join(sheet.title for sheet in sheets)
    if wanted := options.get("sheet"):
        for sheet in sheets:
            if sheet.title.strip().casefold() == wanted.strip().casefold():
                return sheet
        raise InputError(f"{source} has no sheet {wanted!r}. Choose a --sheet from: {titles}.")
    sizes = {sheet: _table_size(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    tables = [sheet for sheet, (rows, columns) in sizes.items() if rows > 1 and columns > 1]
    tables = tables or [sheet for sheet, (rows, _) in sizes.items() if rows > 1] or sheets[:1]
    if len(tables) > 1:
        raise InputError(f"{source} has tables on several sheets. Choose a --sheet from: {titles}.")
    if len(sheets) > 1:
        note(options, f"{source.name}: Read the sheet {tables[0].title}, of {titles}. --sheet names another.")
    return tables[0]


def _table_size(sheet: Any) -> tuple[int, int]:
    filled = [sum(map(bool, row)) for row in islice(_rows(sheet), SAMPLE_ROWS) if any(row)]
    return len(filled), max(filled, default=0)


def _rows(sheet: Any) -> Iterator[Cells]:
    return ([_text(cell.value, cell.number_format or "") for cell in row] for row in sheet.iter_rows())


def _text(value: Any, shown_as: str) -> str:
    """A number keeps all its digits, however few are shown, and the form in which it was typed."""
    form = re.sub(r'"[^"]*"|\[[^\]]*\]|\\.', "", shown_as).lower()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if "%" in form:
            return f"{value * 100:.15g}%"
        if re.fullmatch("00+", form) and value == int(value):
            return str(int(value)).zfill(len(form))
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    if isinstance(value, date) and ("d" in form) != ("y" in form):
        return value.strftime("%d-%b" if "d" in form else "%b-%y")  # what became of 1/2, as a CSV file has it
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, time):
        return f"{value.hour}:{value:%M:%S}" if "s" in form else f"{value.hour}:{value:%M}"
    return "" if value is None else str(value).replace("_x000D_", "")
