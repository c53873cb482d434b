"""Text as comparable words: no case, accents or punctuation, and numbers in digits."""

import re
import unicodedata
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_SMALL_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
CARDINALS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
CARDINAL = "|".join(sorted(CARDINALS, key=len, reverse=True))
_ORDINALS = {word: n for n, word in enumerate(_SMALL_ORDINALS.split())} | {
    f"{word[:-1]}ieth": 10 * n for n, word in enumerate(_TENS.split(), 2)
}
ORDINAL = re.compile(rf"\b(?:{'|'.join(_ORDINALS)}|\d+(?:st|nd|rd|th))\b", re.IGNORECASE)
_VALUES = CARDINALS | _ORDINALS
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

# Letters that Unicode does not split into a base and an accent.
_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
    | {"\u2019": "'", "\u2018": "'", "\u2212": "-", "&": " and ", "%": " percent "}
)
_CJK = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"(?:(?<![^\s(])-)?\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?(?:(?:st|nd|rd|th|'?s)\b)?"
    rf"|[{_CJK}]|[^\W\d_{_CJK}]+(?:'[^\W\d_]+)*(?:\+\+|#)?"
)
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?")


def words(text: str) -> list[str]:
    """`Twenty-one Pilots' 2nd café` gives `21 pilots 2 cafe`."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return _with_digits([_plain(word) for word in _WORD.findall(text.casefold().translate(_LETTERS))])


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def _plain(word: str) -> str:
    if word[0].isalpha():
        return word.removesuffix("'s").replace("'", "")
    word = re.sub(r"[,']|st$|nd$|rd$|th$", "", word)
    return word.rstrip("0").rstrip(".") if "." in word else word


def _with_digits(tokens: list[str]) -> list[str]:
    result, position = [], 0
    while position < len(tokens):
        word, following = tokens[position], tokens[position + 1 : position + 2]
        if word in _VALUES or word in _SCALES or (following and following[0] in _SCALES and is_number(word)):
            word, position = _read_number(tokens, position)
        else:
            position += 1
        result.append(word)
    return result


def _read_number(tokens: list[str], position: int) -> tuple[str, int]:
    """The number that starts at `position`, and where it ends."""
    first = tokens[position]
    total, group = Decimal(0), Decimal(_VALUES.get(first, 1 if first in _SCALES else first))
    position += first not in _SCALES
    room = 10 if first in CARDINALS and group >= 20 else 0  # what may still be added: twenty, then one
    while position < len(tokens) and first not in _ORDINALS:
        word = tokens[position]
        if word == "hundred" and 0 < group < 100:
            group, room = group * 100, 100
        elif word in _SCALES and word != "hundred" and group:
            total, group, room = total + group * _SCALES[word], Decimal(0), 1000
        elif 0 < _VALUES.get(word, 0) < room:
            group, room = group + _VALUES[word], 10 if CARDINALS.get(word, 0) >= 20 else 0
        elif not (word == "and" and room >= 100 and _VALUES.keys() & tokens[position + 1 : position + 2]):
            break
        position += 1
    return f"{(total + group).normalize():f}", position
