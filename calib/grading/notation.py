"""Mathematical answers without their decoration, and plain numbers as exact fractions."""

import re
from fractions import Fraction
from typing import Any, NamedTuple

_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)|boldsymbol)\s*"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_REWRITES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\u2212", "-"),
        (
            r"^-?[1-9]\d{0,2}(?:\s\d{3})+(?:[.,]\d+)?$",
            lambda grouped: "".join(grouped[0].split()).replace(",", "."),
        ),
        (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),
        (r"\\(?:left|right|displaystyle|q?quad)(?![a-zA-Z])|(?<!\\)\\[!,;: ()\[\]]|~", " "),
        (r"\\?[$€£¥]|^\*\*|\*\*\.?$", ""),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\frac\s*(\d|\{\d+\})\s*(\d)", r"\\frac{\1}{\2}"),
        (r"\\frac\s*(\d)\s*\{", r"\\frac{\1}{"),
        (r"\{\{(\d+)\}\}", r"{\1}"),
        (r"√(?:(\d+)|[({]([^(){}]+)[)}])", r"\\sqrt{\1\2}"),
        (r"(?<=\d)²", "^2"),
        (r"(?<=\d)³", "^3"),
        (r"\\sqrt\s*(\d)", r"\\sqrt{\1}"),
        (r"\^\s*(?:\\circ|\{\\circ\})|°", ""),
        (rf"{_TEXT}\{{\s*(thousand|[mb]illion)\b[a-z ]*\}}", r" \1"),
        (rf"^\s*{_TEXT}\{{([^{{}}]*)\}}\s*\.?\s*$", r"\1"),
    ]
]
_NUMBER = re.compile(
    r"(?:[a-zA-Z]\s*=\s*)?(?P<sign>[+-]?)\s*(?:"
    r"(?:(?P<whole>\d+)\s*)?\\frac\s*\{\s*(?P<top>-?\d+)\s*\}\s*\{\s*(?P<bottom>\d+)\s*\}"
    r"|(?:(?P<mixed>\d+) +)?(?P<over>\d+)\s*/\s*(?P<under>\d+)"
    r"|(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
    r")\s*(?P<percent>\\?%)?"
    rf"(?P<unit>\s*{_TEXT}\{{[a-zA-Z ./]*\}}(?:\^\{{?[23]\}}?)?|(?: [a-z]{{2,}}){{1,3}})?",
    re.ASCII,
)
# Words after a number that change its value, where a unit would not.
_NOT_UNITS = re.compile(
    r"\b(?:hundred|thousand|[mb]illion|trillion|dozen|half|halves|thirds?|quarters?|squared|cubed"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|\w+teen|\w+tie|hundred|thousand|[mb]illion)ths"
    r"|factorial|pi|e|i|or|and|[ap]\.?m|bce?|xy|ab|sin|cos|tan|log|ln)\b",
    re.I,
)
_MAX_NUMBER_CHARACTERS = 1000


class Number(NamedTuple):
    value: Fraction
    decimal: bool  # written with a point, so perhaps rounded
    percent: bool
    unit: str


def bare(answer: str) -> str:
    """The answer without delimiters, spacing commands, currency and degree signs."""
    answer = answer.strip().translate(_FULL_WIDTH)
    for pattern, replacement in _REWRITES:
        answer = pattern.sub(replacement, answer)
    return " ".join(answer.split()).rstrip(". ")


def plain_number(text: str) -> Number | None:
    """The value of a `bare` integer, decimal or fraction, with or without a unit."""
    match = _NUMBER.fullmatch(text) if len(text) <= _MAX_NUMBER_CHARACTERS else None
    if match is None or _NOT_UNITS.search(match["unit"] or ""):
        return None
    if digits := match["digits"]:
        value = Fraction(digits.replace(",", ""))
    elif denominator := int(match["bottom"] or match["under"]):
        value = int(match["whole"] or match["mixed"] or 0) + Fraction(
            int(match["top"] or match["over"]), denominator
        )
    else:
        return None
    value = -value if match["sign"] == "-" else value
    return Number(
        value, "." in (digits or ""), bool(match["percent"]), re.sub(_TEXT, "", match["unit"] or "")
    )


def same_number(first: Number, second: Number) -> bool:
    """Equal, or a decimal that is right to six places and four digits. 50% is both 50 and 0.5."""
    readings = [(first.value, second.value)]
    if first.percent != second.percent:
        readings.append((first.value / 100**first.percent, second.value / 100**second.percent))
    tolerance = Fraction(1, 2 * 10**6) if first.decimal or second.decimal else 0
    return any(abs(a - b) <= min(tolerance, abs(a) / 10**4) for a, b in readings)
