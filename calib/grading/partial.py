"""When part of a gold answer is enough: where the rest is left out, never where it is replaced.

`Röntgen` gives `Wilhelm Röntgen`, and `white wine` does not give `red wine`.
"""

import re

from calib.grading.terms import FILLERS, LETTER_A, Terms, alike, terms
from calib.grading.words import is_number

# Without one of these an answer means something else.
_QUALIFIERS = {
    LETTER_A,
    *terms("new old north south east west northern southern eastern western central not no non anti"),
}
# These only say what kind of thing a name stands for.
_CATEGORIES = set(terms("ocean sea river lake mount mountains island desert family language empire dynasty"))
# These end many names, and are none on their own.
_GENERIC = _CATEGORIES | set(
    terms("city state kingdom republic union university college party church company war park street bay")
)

_CAPITALISED = r"[A-ZÀ-Þ][\w'\u2019-]*"
_NAME = re.compile(rf"{_CAPITALISED}(?:(?:(?<=\b[A-Z])\.)? \"?{_CAPITALISED}\"?)*")
_TITLE = re.compile(rf"{_CAPITALISED}(?: (?:(?:of|for|at|in|the) )*{_CAPITALISED})*")
_PHRASE_END = re.compile(rf"[,.;:()\n\"]|\b(?:{'|'.join(sorted(FILLERS))})\b", re.IGNORECASE)


def gives_enough(answer: str, gold: str, asked: Terms) -> bool:
    """Terms of the gold answer that the question holds, `asked`, need not be said again."""
    wanted, said = terms(gold), terms(answer)
    new = set(wanted) - set(asked)
    found = {term for term in new if any(alike(term, other) for other in said)}
    missing = new - found
    if not found or missing & _QUALIFIERS or any(map(is_number, missing)):
        return False
    if len(wanted) == 1:
        return True
    if _NAME.fullmatch(gold.strip(' ."').removeprefix("The ")):
        return any(_same_name(name, wanted, asked) for name in _names(answer, wanted, asked))
    if not missing:
        return not all(map(is_number, wanted))  # 2/1 is not 1/2
    if is_number(wanted[0]) and len(wanted) == 2:
        return _same_amount(said, wanted, asked)
    if " and " in gold and any(set(terms(part)) <= missing for part in gold.split(" and ") if terms(part)):
        return False  # one of the two things asked for
    share = len(found) / len(new)
    if all(word[0].isupper() or word in FILLERS or word == "&" for word in gold.split()):
        is_list = re.search(r",|&| and ", gold)
        titles = [list(title) for title in map(terms, _TITLE.findall(answer)) if len(found & set(title)) > 1]
        renamed = not all(_nothing_replaced(title, wanted, found, missing) for title in titles)
        enough = share >= 2 / 3 and not is_list and not renamed
    else:
        enough = share >= 1 / 2 or set(said) <= {*wanted, *asked}
    phrases = ([term for term in terms(part) if term not in asked] for part in _PHRASE_END.split(answer))
    return enough and any(_nothing_replaced(phrase, wanted, found, missing) for phrase in phrases)


def _names(answer: str, wanted: Terms, asked: Terms) -> list[Terms]:
    """The names in the answer that overlap the gold one. After `Pierre Curie`, `Curie` is not Marie."""
    written = _NAME.findall(answer) + [answer] * (len(terms(answer)) <= len(wanted))  # perhaps in lower case
    names = [tuple(term for term in terms(name) if term in wanted or term not in asked) for name in written]
    names = [name for name in names if any(alike(term, other) for term in name for other in wanted)]
    return [name for name in names if len(name) > 1] or names


def _same_name(name: Terms, wanted: Terms, asked: Terms) -> bool:
    """The same last name, after given names that are the same, shortened or left out."""
    essential = set(wanted) - _CATEGORIES - set(asked)
    if set(wanted) <= set(name) or (essential and essential <= set(name) <= set(wanted)):
        return True
    if not alike(name[-1], wanted[-1]) or name[-1] in _GENERIC or is_number(name[-1]):
        return False
    return len(name) == 1 or any(
        given.startswith(other[:5]) or other.startswith(given[:5]) or alike(given, other)
        for given in name[:-1]
        for other in wanted[:-1]
    )


def _same_amount(said: Terms, wanted: Terms, asked: Terms) -> bool:
    """The number, with its unit left out or abbreviated."""
    number, unit = wanted
    return any(
        after is None
        or after in asked
        or (len(after) <= 3 and re.match(".*".join(map(re.escape, after)), unit))
        for term, after in zip(said, (*said[1:], None), strict=True)
        if term == number
    )


def _nothing_replaced(phrase: list[str], wanted: Terms, found: set[str], missing: set[str]) -> bool:
    """Whether the phrase has found terms, and no other word beside them where a missing one belongs."""

    def replaced(at: int, gold_at: int) -> bool:
        inside = 0 <= at < len(phrase) and 0 <= gold_at < len(wanted)
        return inside and wanted[gold_at] in missing and phrase[at] not in wanted

    places = [(at, wanted.index(term)) for at, term in enumerate(phrase) if term in found]
    return bool(places) and not any(
        replaced(at + side, gold_at + side) for at, gold_at in places for side in (-1, 1)
    )
