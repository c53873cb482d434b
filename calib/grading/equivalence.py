"""When two answers are one: by their spelling where that settles it, else by math-verify."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from calib.grading.checker import TIMEOUT_SECONDS, Checker, shared_checker
from calib.grading.notation import Number, bare, plain_number, same_number
from calib.grading.short import matches_short
from calib.grading.terms import position, terms
from calib.grading.words import is_number, words
from calib.traces.schema import Status

MAX_EXPRESSION_CHARACTERS = 1000

_MATH_SIGN = re.compile(r"[\\^_=+*/<>{}|]|^-|\d!|\b(?:sqrt|pi|sin|cos|tan|log|ln|exp)\b")
_PROSE_WORD = re.compile(r"[^\W\d_]{3}|\b(?:no|No|NO)\b|[\u3040-\u9fff]")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")  # or a list of two, which no single number could equal
_EQUALITIES = re.compile(r"(?!.*(?:or|and|\\[lg]e|\\ne))[^,;<>!]+=([^=]+)")  # m + n = 20 + 5 = 25
_SENTENCE = re.compile(r"\s(?:is|are|was|were)\s|\w's (?:[A-Z]|\d)\w*\.$|\s[a-z]{3,}\s.*\.$")
_HEDGED = re.compile(r"\b(?:not|never|or)\b|n't")
_LETTER = re.compile(r"\(?([A-Za-z])\)?")


class _Form(NamedTuple):
    key: str
    number: Number | None = None
    expression: str | None = None  # what math-verify is given; None for prose


def canonical(answer: str) -> str:
    """One spelling for answers that plainly agree: `0.5`, `1/2` and `\\dfrac12` all give `1/2`."""
    return _form(answer).key


def equivalent(gold: str, answer: str, checker: Checker) -> bool | Status:
    """Whether a mathematical answer is right, or why that is unknown."""
    wanted, given = _form(gold), _form(answer)
    if wanted.number and not given.number and (chain := _EQUALITIES.fullmatch(answer)):
        given = result if (result := _form(chain[1])).number else given
    if given.number and not wanted.number and _DECIMAL_COMMA.fullmatch(gold):
        wanted = _form(gold.replace(",", "."))
    if wanted.number and given.number:
        return same_number(wanted.number, given.number)
    if wanted.key == given.key:
        return True
    if wanted.expression is None and given.expression is None:
        return False
    if max(len(gold), len(answer)) > MAX_EXPRESSION_CHARACTERS:
        return False if given.expression is None else Status.GRADER_ERROR
    if wanted.number and given.expression is None:
        return False
    return checker.equal(wanted.expression or bare(gold), given.expression or bare(answer))


def group_equivalent(answers: Sequence[str], question: str = "") -> list[int]:
    """A group for each answer, numbered in order of first appearance.

    Plain numbers and prose start no process. An answer that math-verify fails on stands alone.
    """
    forms = {form.key: form for form in map(_form, answers)}
    leaders = dict(zip(forms, forms, strict=True))
    # math-verify drops units, so it would join `5 km` and `5 miles` through `5 m`.
    mathematical = [
        form for form in forms.values() if form.expression and not (form.number and " " in form.key)
    ]
    if len(mathematical) > 1 and not all(form.number for form in mathematical):
        leaders |= _leaders(mathematical, shared_checker(TIMEOUT_SECONDS))
    measured = _only_units(forms)
    leaders = {key: measured.get(leader, leader) for key, leader in leaders.items()}
    leaders |= _sentence_leaders({canonical(answer): answer for answer in answers}, leaders, question)
    groups: dict[str, int] = {}
    return [groups.setdefault(leaders[canonical(answer)], len(groups)) for answer in answers]


def _only_units(forms: dict[str, _Form]) -> dict[str, str]:
    """`5` joins `5 km`, unless there is also `5 miles`."""
    with_unit: dict[str, list[str]] = {}
    for key, form in forms.items():
        if form.number and " " in key:
            with_unit.setdefault(key.partition(" ")[0], []).append(key)
    return {number: keys[0] for number, keys in with_unit.items() if len(keys) == 1}


def _sentence_leaders(spelled: dict[str, str], leaders: dict[str, str], question: str) -> dict[str, str]:
    """A sentence joins the one shorter answer that it contains, unless that only repeats the question."""
    sentences = {
        key for key, text in spelled.items() if not _form(text).expression and _SENTENCE.search(text)
    }
    if not sentences:
        return {}
    shorter = {key: terms(spelled[key]) for key in set(leaders.values()) - sentences}
    shorter = {key: said for key, said in shorter.items() if said and position(said, terms(question)) is None}
    joined = {}
    for sentence in sentences:
        text = spelled[sentence]
        held = [key for key, said in shorter.items() if position(said, terms(text)) is not None]
        held = [key for key in held if matches_short(text, [spelled[key]])]
        if len(held) == 1 and not _HEDGED.search(text):
            joined[sentence] = held[0]
    return joined


def _leaders(forms: list[_Form], checker: Checker) -> dict[str, str]:
    """Each form's first equal. Comparing values first spares nearly all of the pairwise checks."""
    leaders: dict[str, str] = {}
    distinct: list[tuple[_Form, float | None]] = []
    for form in forms:
        value = _value(form, checker)
        if isinstance(value, Status):
            continue
        for other, other_value in distinct:
            if _may_agree(value, other_value) and not (form.number and other.number):
                first, second = other.expression or "", form.expression or ""
                # math-verify is not symmetric, and neither answer is the gold one.
                verdict = checker.equal(first, second)
                if verdict is True or (verdict is False and checker.equal(second, first) is True):
                    leaders[form.key] = other.key
                if verdict is not False or form.key in leaders:
                    break
        else:
            distinct.append((form, value))
    return leaders


def _value(form: _Form, checker: Checker) -> float | Status | None:
    if form.number:
        return float(form.number.value) if abs(form.number.value) < 1e300 else None
    expression = form.expression or ""
    return checker.value(expression) if len(expression) <= MAX_EXPRESSION_CHARACTERS else Status.GRADER_ERROR


def _may_agree(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-6)


@lru_cache(maxsize=1 << 16)
def _form(answer: str) -> _Form:
    text = bare(answer)
    if letter := _LETTER.fullmatch(text):
        return _Form(letter[1].upper(), expression=None if letter[1].isupper() else text)
    number = plain_number(text)
    if number is None and _PROSE_WORD.search(text) and not _MATH_SIGN.search(text):
        said = words(text)
        said = said[1:] if len(said) > 1 and said[0] in ("a", "an", "the") else said
        if len(said) != 1 or not is_number(said[0]) or (number := plain_number(said[0])) is None:
            return _Form(" ".join(said))
    if number:
        written = (
            f"{float(number.value):.15f}" if number.decimal and abs(number.value) < 1e9 else number.value
        )
        key = " ".join([f"{number.value}" + "%" * number.percent, *terms(number.unit)])
        return _Form(key, number, f"{written}" + "\\%" * number.percent)
    # Only between two letters or two digits does a space mean anything.
    key = re.sub(r"(?<![a-zA-Z\d]) | (?![a-zA-Z\d])|(?<=\d) (?=\D)", "", text)
    return _Form(key or answer.strip(), expression=text or None)
