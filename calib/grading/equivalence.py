"""When two answers are one: by their spelling where that settles it, else by math-verify."""

import re
from functools import lru_cache
from typing import NamedTuple

from calib.grading.checker import Checker
from calib.grading.methods.json import canonical_json
from calib.grading.notation import Number, bare, plain_number, same_number
from calib.grading.terms import terms
from calib.grading.words import is_number, words
from calib.traces.schema import Status

MAX_EXPRESSION_CHARACTERS = 1000

_MATH_SIGN = re.compile(r"[\\^_=+*/<>{}|]|^-|\d!|\b(?:sqrt|pi|sin|cos|tan|log|ln|exp)\b")
_PROSE_WORD = re.compile(r"[^\W\d_]{3}|\b(?:no|No|NO)\b|[\u3040-\u9fff]")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")  # or a list of two, which no single number could equal
_EQUALITIES = re.compile(r"(?!.*(?:or|and|\\[lg]e|\\ne))[^,;<>!]+=([^=]+)")  # m + n = 20 + 5 = 25
_LETTER = re.compile(r"\(?([A-Za-z])\)?")


class Form(NamedTuple):
    key: str
    number: Number | None = None
    expression: str | None = None  # what math-verify is given; None for prose


def canonical(answer: str) -> str:
    """One spelling for answers that plainly agree: `0.5`, `1/2` and `\\dfrac12` all give `1/2`."""
    return form_of(answer).key


def equivalent(gold: str, answer: str, checker: Checker) -> bool | Status:
    """Whether a mathematical answer is right, or why that is unknown."""
    wanted, given = form_of(gold), form_of(answer)
    if wanted.number and not given.number and (chain := _EQUALITIES.fullmatch(answer)):
        given = result if (result := form_of(chain[1])).number else given
    if given.number and not wanted.number and _DECIMAL_COMMA.fullmatch(gold):
        wanted = form_of(gold.replace(",", "."))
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


@lru_cache(maxsize=1 << 16)
def form_of(answer: str) -> Form:
    if answer.lstrip().startswith(("{", "[")) and '"' in answer and (value := canonical_json(answer)):
        return Form(value)
    text = bare(answer)
    if letter := _LETTER.fullmatch(text):
        return Form(letter[1].upper(), expression=None if letter[1].isupper() else text)
    number = plain_number(text)
    if number is None and _PROSE_WORD.search(text) and not _MATH_SIGN.search(text):
        said = words(text)
        said = said[1:] if len(said) > 1 and said[0] in ("a", "an", "the") else said
        if len(said) != 1 or not is_number(said[0]) or (number := plain_number(said[0])) is None:
            return Form(" ".join(said))
    if number:
        written = (
            f"{float(number.value):.15f}" if number.decimal and abs(number.value) < 1e9 else number.value
        )
        key = " ".join([f"{number.value}" + "%" * number.percent, *terms(number.unit)])
        return Form(key, number, f"{written}" + "\\%" * number.percent)
    # Only between two letters or two digits does a space mean anything.
    key = re.sub(r"(?<![a-zA-Z\d]) | (?![a-zA-Z\d])|(?<=\d) (?=\D)", "", text)
    return Form(key or answer.strip(), expression=text or None)
