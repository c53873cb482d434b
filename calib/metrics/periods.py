"""Grouping by time: a column's values as days, weeks or months, in order."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from calib.errors import InputError

UNITS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
NUMBERED = ("day", "week", "month", "quarter", "year")
DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")
YEAR_FIRST = re.compile(
    r"(19|20)\d\d[-/ ]?[WQ]\d\d?|(19|20)\d\d[-/]\d\d?([-/]\d\d?([T ].*)?)?", re.IGNORECASE
)
EARLIEST_EPOCH = 1e8  # a smaller number is no count of seconds since 1970, but may be 20260131


class Period(NamedTuple):
    order: tuple[int, ...]
    label: str


def split_unit(grouping: str) -> tuple[str, str | None]:
    """`created:week` is the column `created`, by week."""
    column, _, unit = grouping.rpartition(":")
    return (column, unit) if column and unit in UNITS else (grouping, None)


def periods_of(values: Sequence[str], column: str, unit: str | None) -> list[Period] | None:
    """The period of each value. With no unit they must be periods already, such as 2026-W05; else None."""
    if unit:
        labels = [day.strftime(UNITS[unit]) for day in _days(values, column)]
    elif all(map(YEAR_FIRST.fullmatch, values)) or (
        column.lower() in NUMBERED and all(re.fullmatch(r"\D*\d+", value) for value in values)
    ):
        labels = list(values)
    else:
        return None
    return [Period(tuple(map(int, re.findall(r"\d+", label))), label) for label in labels]


def _days(values: Sequence[str], column: str) -> list[date]:
    days = [_iso_or_epoch(value) for value in values]
    if None not in days:
        return list(filter(None, days))
    written = [value.split()[0].rstrip(",") for value in values]
    readings = []
    for form in DATE_FORMATS:
        with suppress(ValueError):
            parsed = {text: datetime.strptime(text, form).date() for text in set(written)}
            readings.append([parsed[text] for text in written])
    if readings and readings[0] == readings[-1]:
        return readings[0]
    problem = (
        "may have the day or the month first" if readings else "is not a time, or not written like the rest"
    )
    raise InputError(
        f"Column {column!r}: {values[days.index(None)]!r:.60} {problem}. Write times as 2026-01-31, "
        "2026-01-31T09:30:00Z, or seconds since 1970."
    )


def _iso_or_epoch(text: str) -> date | None:
    """The day in the time's own zone, which for a count of seconds is UTC."""
    with suppress(ValueError, OverflowError, OSError):
        if math.inf > (seconds := float(text)) >= EARLIEST_EPOCH:
            while seconds >= 1000 * EARLIEST_EPOCH:  # thousandths, millionths or billionths
                seconds /= 1000
            return datetime.fromtimestamp(seconds, UTC).date()
    with suppress(ValueError):
        return datetime.fromisoformat(text).date()
    return None
