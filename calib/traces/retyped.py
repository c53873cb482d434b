"""Answers that a spreadsheet has retyped. Often only the rest of the column tells what a cell means."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from calib.storage import Location
from calib.traces.cells import BadCell
from calib.traces.options import FileOptions, note

MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# What each form may have been. They are told only among numbers, where nobody would type them.
DOUBTFUL = {
    r"\([$€£]?\d+(?:[.,]\d{3})*(?:\.\d+)?\)": "may be positive, or negative as accountants write it",
    r"[$€£]?\d[\d.,]*-": "may be a negative number with its sign at the end",
    rf"\d\d?-{MONTH}|{MONTH}-\d\d": "looks like a fraction or a range that a spreadsheet has made a date",
    r"\d\.\d{1,5}E\+(?:1[1-9]|[2-9]\d)": "looks like a long number that a spreadsheet has rounded",
    r"#{3,}": "is what a spreadsheet shows in too narrow a column",
}
SERIAL_DAYS = range(18_264, 54_790)  # 1950 to 2049

_ANY_DOUBTFUL = re.compile("|".join(DOUBTFUL))
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[$€£]?\d[\d.,/\s]*%?")
_COMMA_NUMBER = re.compile(r"-?(\d{1,3}([.\s]\d{3})+|\d+)(,\d+)?")
_SURELY_COMMA_NUMBER = re.compile(r"-?\d{1,3}(([.\s]\d{3})+,\d+|(\.\d{3}){2})")
_KEPT_AS_TEXT = r"""^="(.*)"$|^'([-+]?\d[\d.,/:-]*)$"""  # how people stop the retyping
_MARKS = r"\d[-.,/)]|-\d|###"  # every retyped form but a serial date has one
_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4})")
_YEAR_FIRST = re.compile(r"(\d{4})([/.])(\d\d?)\2(\d\d?)")
_ASKS_FOR_DATE = re.compile(r"^when\b|\b(what|which|the) (date|day)\b", re.IGNORECASE)

Cells = Sequence[str | None]


def as_meant(
    name: str, column: pa.Array, questions: Callable[[], Cells], source: Location, options: FileOptions
) -> pa.Array:
    """The column `gold` or `answer`. Raises BadCell for doubtful gold. A model may have written anything."""
    encoded = column.cast(pa.string()).dictionary_encode()
    texts = pc.replace_substring_regex(encoded.dictionary, _KEPT_AS_TEXT, r"\1\2")
    if not pc.any(pc.match_substring_regex(texts, _MARKS)).as_py() and not _are_serial_days(texts):
        return texts.take(encoded.indices)
    cells = texts.to_pylist()
    distinct = list(filter(None, map(str.strip, cells)))
    meant, doubt = _comma_numbers(distinct), _doubtful_number(distinct) or _serial_date(distinct, questions)
    if name == "gold" and not meant:
        meant, doubt_of_dates = _dates(distinct)
        doubt = doubt or doubt_of_dates
    if doubt and name == "gold":
        row = pc.index(encoded.indices, [*map(str.strip, cells)].index(doubt[0])).as_py()
        raise BadCell(
            row,
            f"{doubt[0]!r} {doubt[1]}. Write it as in -4, 1/2 or 2024-01-31, in a column formatted as text",
        )
    if doubt:
        note(options, f"{source.name}: The {name} {doubt[0]!r} {doubt[1]}. It is read as it stands.")
    return pa.array([meant.get(cell.strip(), cell) for cell in cells], pa.string()).take(encoded.indices)


def _doubtful_number(cells: list[str]) -> tuple[str, str] | None:
    odd = list(filter(_ANY_DOUBTFUL.fullmatch, cells))
    if not odd or sum(map(bool, map(_NUMBER.fullmatch, cells))) < max(1, 0.6 * (len(cells) - len(odd))):
        return None
    return odd[0], next(cause for form, cause in DOUBTFUL.items() if re.fullmatch(form, odd[0]))


def _are_serial_days(cells: pa.Array) -> bool:
    if not pc.all(pc.match_substring_regex(cells, r"^\s*\d{5}\s*$")).as_py():
        return False
    return all(int(cell) in SERIAL_DAYS for cell in cells.to_pylist())


def _serial_date(cells: list[str], questions: Callable[[], Cells]) -> tuple[str, str] | None:
    if not _are_serial_days(pa.array(cells, pa.string())):
        return None
    asking = [bool(_ASKS_FOR_DATE.search(question)) for question in questions() if question]
    return (
        (cells[0], "looks like a date that a spreadsheet shows as a number")
        if sum(asking) * 2 > len(asking)
        else None
    )


def _comma_numbers(cells: list[str]) -> dict[str, str]:
    """Beside `10.400,5`, `1.250` is 1250."""
    numbers = (
        list(filter(_NUMBER.fullmatch, cells)) if any(map(_SURELY_COMMA_NUMBER.fullmatch, cells)) else []
    )
    if not all(map(_COMMA_NUMBER.fullmatch, numbers)):
        return {}
    return {cell: re.sub(r"[.\s]", "", cell).replace(",", ".") for cell in numbers}


def _dates(cells: list[str]) -> tuple[dict[str, str], tuple[str, str] | None]:
    """Beside `25/11/2022`, `04/03/2021` is in March. Each keeps its own spelling as a second answer."""
    found = [match for cell in cells if (match := _DATE.fullmatch(cell) or _YEAR_FIRST.fullmatch(cell))]
    if len(found) * 2 <= len(cells):
        return {}, None
    day_first = _as_dates(found, lambda a, b, c: (a, b, c) if a > 31 else (c, b, a))
    month_first = _as_dates(found, lambda a, b, c: (a, b, c) if a > 31 else (c, a, b))
    unclear = [cell for cell in day_first if month_first.get(cell, day_first[cell]) != day_first[cell]]
    if unclear and "." not in unclear[0]:  # nobody puts the month first between points
        return {}, (unclear[0], "may have the day or the month first")
    return {cell: json.dumps([day, cell]) for cell, day in (day_first or month_first).items()}, None


def _as_dates(
    found: list[re.Match[str]], order: Callable[[int, int, int], tuple[int, int, int]]
) -> dict[str, str]:
    try:
        return {match[0]: date(*order(*map(int, match.group(1, 3, 4)))).isoformat() for match in found}
    except ValueError:
        return {}
