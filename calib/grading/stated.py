"""The confidence that a reply states in its text."""

import re
from decimal import Decimal

from calib.grading.thinking import after_thinking
from calib.traces.cells import WORD_CONFIDENCE

_NUMBER = r"(?:\d{1,6}(?:[.,]\d{1,20})?|\.\d{1,20})"
_PERCENT = r"(?:\\?%|per ?cent\b)"
_VALUE = (
    rf"(?:(?P<number>{_NUMBER})(?![.,]?\d)(?:\s?{_PERCENT}?\s?(?:-|\u2013|to)\s?(?P<upper>{_NUMBER}))?"
    rf"(?:\s?(?P<percent>{_PERCENT})|\s?(?:/|out of)\s?(?P<top>{_NUMBER})|(?![a-z]))"
    r"|(?P<word>low|medium|moderate|high)\b(?!\s?(?:/|-|to|or|,)\s?(?:low|medium|high)\b))"
)
_MARKUP = r"[\s*_`\"'$]{0,12}"
_NAME = r"\b(?:confidence|certainty)(?:[ _](?:level|score|rating|estimate))?"
_SCALE = rf"(?:\s?\((?:(?:[01]%?\s?(?:-|\u2013|to)|out of)\s?(?P<scale>{_NUMBER})%?|(?P<unit>%))\))?"
_LINK = r"(?:[:=>]|[\u2013\u2014-](?= )|\b(?:is|of|at|as|would be)\b:?)"
_HEDGE = r"(?:(?:about|around|approximately|roughly|very|fairly|quite)\s|[~\u2248(\[]|\\boxed\{)?"
_WORD_BESIDE = r"(?:(?:low|medium|high)[*\s]{0,3}[(,-] ?(?=\d))?"  # in `High (95%)` the number says more
_SUBJECT = rf"{_NAME}{_SCALE}(?: (?:in|for|that) [a-z ]{{1,40}}?)?{_MARKUP}{_LINK}?"
_AMOUNT = rf"{_MARKUP}{_HEDGE}{_WORD_BESIDE}{_VALUE}"
_STATEMENTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_SUBJECT}{_AMOUNT}",
        rf"(?<![\w.,/-]){_VALUE}[*_]{{0,2}} "
        r"(?:confident|sure|certain(?:ty)?|confidence)\b(?! (?:interval|bound))",
    )
]
_ALONE = re.compile(rf"{_MARKUP}{_HEDGE}{_VALUE}[\s*_`\"'$.)\]}}]*", re.IGNORECASE)
_NEGATION = re.compile(r"(?i:\bnot|\bcannot|\bnever|n['\u2019]t)(?: [a-z]+){0,2} [*_]{0,2}\Z")
_LABEL = r"(?:[*_#\"(][*_# ]{0,5})?\bconfidence(?:[ _](?:level|score))?[*_\"]{0,3} ?:"
_OWN = r"(?:\bmy |(?:^|(?<=[.!?] ))(?=confidence[^.\n]{0,40}%))"  # not "business confidence is low"
_WITH_VALUE = re.compile(rf"(?:{_LABEL}|{_OWN}{_SUBJECT}){_AMOUNT}(?P<rest>.*)", re.I | re.M)
_WITHOUT_VALUE = re.compile(rf"^[ >-]{{0,8}}{_LABEL}.*|{_LABEL}[\s*_]*\Z", re.I | re.M)
_ANSWER_FOLLOWS = re.compile(r"^ that |answer[*_\"]{0,2} ?:|\\boxed", re.IGNORECASE)


def parse_confidence(text: str) -> float | None:
    """The last confidence stated outside any thinking block, in [0, 1]. A number goes before a word.

    A bare number above 1 is a percentage only if it is above 10: `8` could be 8%, 8/9 or 8/10.
    """
    text = after_thinking(text) or ""
    for pattern in _STATEMENTS:
        if matches := [match for match in pattern.finditer(text) if not _negated(match)]:
            numeric = [match for match in matches if match["number"]]
            return _fraction((numeric or matches)[-1].groupdict())
    alone = _ALONE.fullmatch(text)
    return _fraction(alone.groupdict()) if alone else None


def without_confidence(text: str) -> str:
    """The reply without `Confidence: ...` or `90% sure`, whose numbers are no answer."""
    lowered = text.lower()
    if "%" in text and any(words in lowered for words in ("% sure", "% confiden", "% certain")):
        text = _STATEMENTS[1].sub("", text)
    if "confidence" not in lowered:
        return text.strip()
    return _WITHOUT_VALUE.sub("", _WITH_VALUE.sub(_answer_after, text.strip())).strip()


def _answer_after(statement: re.Match[str]) -> str:
    """The rest of a confidence's line gives reasons for it, unless the answer is still to come."""
    rest = statement["rest"]
    return rest.lstrip(" .,;)*") if statement.start() == 0 or _ANSWER_FOLLOWS.search(rest) else ""


def _negated(statement: re.Match[str]) -> bool:
    """As in `not 100% sure`. A `not` before a label belongs to the answer."""
    start = statement.start()
    return ":" not in statement[0] and bool(_NEGATION.search(statement.string, max(0, start - 40), start))


def _fraction(found: dict[str, str | None]) -> float | None:
    if word := found["word"]:
        return WORD_CONFIDENCE[word.lower().replace("moderate", "medium")]
    ends = [Decimal(text.replace(",", ".")) for text in (found["number"], found["upper"]) if text]
    if found["percent"] or found.get("unit"):
        top = Decimal(100)
    elif stated_top := found["top"] or found.get("scale"):
        top = Decimal(stated_top.replace(",", "."))
    else:
        top = Decimal(100 if max(ends) > 10 else 1)
    return float((ends[0] + ends[-1]) / 2 / top) if 0 < top >= max(ends) and ends == sorted(ends) else None
