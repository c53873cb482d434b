"""Dates in the usual spellings, and whether two can be the same day."""

import re
from typing import NamedTuple

from calib.grading.words import words

_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    spelling: number for number, name in enumerate(_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}

_ISO = re.compile(r"\b(\d{4})-(\d\d)-(\d\d)\b")
_MONTH = "|".join(MONTHS)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])\b"
_DATE = re.compile(
    rf"\b(?:(?P<before>{_DAY}) (?:of )?)?(?P<month>{_MONTH})\b(?(before)|(?: (?:the )?(?P<after>{_DAY}))?)"
    r"(?: (?:of |in )?(?P<year>\d{4})\b)?|\b(?P<alone>\d{4})\b"
)


class Date(NamedTuple):
    year: int | None
    month: int | None
    day: int | None


def find_dates(text: str) -> list[Date]:
    found = [Date(*map(int, parts)) for parts in _ISO.findall(text)]
    for match in _DATE.finditer(" ".join(words(_ISO.sub(" ", text)))):
        year, day = match["year"] or match["alone"], match["before"] or match["after"]
        if year or day:
            found.append(
                Date(int(year) if year else None, MONTHS.get(match["month"]), int(day) if day else None)
            )
    return found


def gives_date(said: list[Date], gold: Date, exactly: bool) -> bool:
    """Unless `exactly`, a vaguer date will do, such as the year alone, if nothing said contradicts it."""
    if any(all(part in (None, other) for part, other in zip(gold, date, strict=True)) for date in said):
        return True
    near = [date for date in said if date.year in (gold.year, None)]
    fitting = [
        all(None in pair or pair[0] == pair[1] for pair in zip(gold, date, strict=True)) for date in near
    ]
    return bool(near) and all(fitting) and (not exactly or any(date.day for date in near))
