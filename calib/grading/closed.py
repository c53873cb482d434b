"""Answers from a closed set: yes or no, or the letter of an option."""

import re
from collections.abc import Mapping

from calib.grading.words import words

_YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_ALONE = _YES_NO | {"y": "yes", "t": "yes", "1": "yes", "n": "no", "f": "no", "0": "no"}
# "No" answers the question in "No, it is not" and "so no.", but not in "no one knows".
_VERDICT = re.compile(
    r"\b(not )?(yes|true|false|no)\b[*_\"']*(?= *(?:[.,;:!()\n\u2013\u2014-]|$|because\b|since\b))", re.I
)
_OPENING = re.compile(
    r"\W*(yes\b|no(?=\*\*| \(| (?:it|he|she|they|there|the|an?|i|you|we|this|that)\b))", re.I
)
_UNDECIDED = re.compile(r"\b(?:yes|true)\W+(?:(?:and|or)\W+)?(?:no|false)\b\W*(?:[.\n]|$)", re.I)

_LETTER_ALONE = re.compile(r"(?:A: )?[\W_]*([A-Za-z])[\W_]*")
_LETTER_FIRST = re.compile(r"[\W_]*([A-Z])[*_]*(?:[.):,\n]| +(?:[(\u2013\u2014-]|is\b|because\b|since\b))")
_LETTER_NAMED = re.compile(
    r"(?i:\b(?:option|choice|letter|choose|pick|select|go with)(?: is)?)\W+([A-Z])\b"
    r"|\(([A-Z])\)|\*\*([A-Z])(?:[.):]|\*\*)|\bis:?\s+([A-Z])(?:[.,)]|$)"
    r"|\b([A-Z]) is (?:the )?(?:correct|right|best)\b"
)
_LETTER_REJECTED = re.compile(
    r"\bnot (?:option |choice )?[(*]{0,3}[A-Z]\b"
    r"|\b[A-Z][)*]{0,3} is (?:wrong|incorrect|not (?:correct|right))\b"
)
_SEVERAL_LETTERS = re.compile(r"\W*[A-Z]\)?(?:\s*(?:,|/|\bor\b|\band\b)\s*\(?[A-Z]\b\)?)+\W*")


def read_yes_no(text: str) -> str | None:
    """`yes` or `no`, if the text opens with one or says only one of them."""
    if alone := _ALONE.get(" ".join(words(text[:20])) if len(text) < 20 else ""):
        return alone
    if _UNDECIDED.search(text):
        return None
    if opening := _OPENING.match(text) or re.match(r"\W*(no|true|false)[*_]*[.,;:!\n]", text, re.I):
        return _YES_NO[opening[1].lower()]
    said = {(_YES_NO[word.lower()] == "yes") != bool(negated) for negated, word in _VERDICT.findall(text)}
    return ("yes" if said.pop() else "no") if len(said) == 1 else None


def read_choice(text: str, choices: Mapping[str, str]) -> str | None:
    """The letter of the one option that the text picks, by its letter or by its words."""
    letters = set(choices or "ABCDEFGHIJ")
    if (alone := _LETTER_ALONE.fullmatch(text)) and alone[1].upper() in letters:
        return alone[1].upper()
    spelled = {letter: f" {' '.join(words(option))} " for letter, option in choices.items()}
    said = f" {' '.join(words(text))} "
    if len(exact := [letter for letter, option in spelled.items() if option == said]) == 1:
        return exact[0]
    if _SEVERAL_LETTERS.fullmatch(text):
        return None
    text = _LETTER_REJECTED.sub("not that", text)
    listed = re.findall(r"^\W*([A-Z])[.:)] ", text, re.MULTILINE)
    if (first := _LETTER_FIRST.match(text)) and first[1] in letters and len(set(listed)) < 2:
        return first[1]
    named = {"".join(groups) for groups in _LETTER_NAMED.findall(text)} & letters
    if not named:
        quoted = {letter: option for letter, option in spelled.items() if option.strip() and option in said}
        # "Carbon dioxide" does not also pick "carbon".
        named = {
            letter for letter in quoted if sum(quoted[letter] in other for other in quoted.values()) == 1
        }
    return named.pop() if len(named) == 1 else None
