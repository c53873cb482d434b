"""The words of an answer that carry its meaning, each in one spelling."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from calib.grading.words import words

Terms = tuple[str, ...]

LETTER_A = "ay"  # as in vitamin A, where it is no article
_FILLERS = (
    "a an the of in on at to for from by with as and or is are was were be been being it its their his her "
    "that which who this these those into during between about around approximately roughly nearly "
    "has have had such through via within upon sir dame lord dr mr mrs ms jr jnr inc ltd fc"
)
FILLERS = frozenset(_FILLERS.split())
_SPELLINGS = {
    "ft": "foot", "feet": "foot", "km": "kilometer", "cm": "centimeter", "mm": "millimeter", "kg": "kilogram",
    "lb": "pound", "lbs": "pound", "mg": "milligram", "mi": "mile", "st": "saint", "mt": "mount",
    "bce": "bc", "ce": "ad", "men": "man", "women": "woman", "children": "child", "teeth": "tooth",
    "mice": "mouse", "geese": "goose", "grey": "gray", "ii": "2", "iii": "3", "iv": "4",
    "vi": "6", "vii": "7", "viii": "8", "ix": "9", "xi": "11", "xii": "12", "xiii": "13", "xiv": "14",
    "xv": "15", "xvi": "16", "hrs": "hour", "twice": "2",
}  # fmt: skip
_PHRASES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\b(?:U\.S\.(?:A\b\.?)?|USA?\b|United States of America)", "United States"),
        (r"\bU\.?K\b\.?", "United Kingdom"),
        (r"\b(?:WW ?(?:II|2)|(?i:second world war))\b", "World War 2"),
        (r"\b(?:WW ?[I1]|(?i:first world war|world war i))\b", "World War 1"),
        (r"\b(\d\d)(\d\d) ?[-\u2013/] ?(\d\d)\b(?![-/]\d)", r"\1\2 \1\3"),
        (r"(?<![\w)] )(?<!\w)\u2013(?=\d)|(?<!\d )\b(?i:negative|minus) (?=\d)", "-"),
        (r"(?<![\d,])(\d+),(\d\d?)(?!,?\d)", r"\1.\2"),
        (r"\bup to\b|\[\d+\]", " "),
        (r"\b(AB|[ABO])\+", r"\1 positive"),
        (r"\b(AB|[ABO])-(?!\w)", r"\1 negative"),
        (r"^A(?= positive| negative)|(?<=\w )(?:A\b(?! [A-Z])|a(?=\W*$))", LETTER_A),
        (r"(?<=\b[A-Z])\.(?=(?:[A-Z]\.)++(?! [A-Z]))", ""),  # N.A.S.A., but not a person's initials
    ]
]
_ENDINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=..)ies$", "y"),
        (r"(?<=..[^sui])s$", ""),
        (r"(?<=...)our$", "or"),
        (r"(?<=..)([tb])re$", r"\1er"),
        (r"(?<=...)is(?=e|ing|ation)", "iz"),
        (r"(?<=....)(?:ing|ed|ation|al|e)$", ""),
        (r"(?<=..[xh])e$", ""),
    ]
]


@lru_cache(maxsize=1 << 14)
def terms(text: str) -> Terms:
    for pattern, replacement in _PHRASES:
        text = pattern.sub(replacement, text)
    return tuple(stem(word) for word in words(text) if word not in FILLERS)


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    word = _SPELLINGS.get(word, word)
    if word.isalpha():
        for pattern, replacement in _ENDINGS:
            word = pattern.sub(replacement, word)
    return word


def alike(first: str, second: str) -> bool:
    """The same term, but for a slip inside it. Russia is not Russian, nor Gambia Zambia."""
    if first == second:
        return True
    if min(len(first), len(second)) < 5 or abs(len(first) - len(second)) > 1 or not first.isalpha():
        return False
    ends_agree = (first[0], first[-1]) == (second[0], second[-1])
    return ends_agree and SequenceMatcher(None, first, second).ratio() >= 0.87


def position(wanted: Terms, said: Terms) -> int | None:
    """Where `wanted` first stands in `said`, however its words are joined or split."""
    joined = "".join(wanted)
    for start, term in enumerate(said):
        if joined.startswith(term):
            runs = (said[start : start + size] for size in range(1, len(wanted) + 3))
            if any(run == wanted or (joined.isalpha() and joined in _spelled(run)) for run in runs):
                return start
    return None


def _spelled(run: Terms) -> tuple[str, str]:
    return "".join(run), stem("".join(run))
