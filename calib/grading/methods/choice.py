"""`choice`: the letter of an option."""

import re
from collections.abc import Mapping

import pyarrow as pa

from calib.grading.protocol import Method, Verdict, refuse_unread_gold
from calib.grading.words import words
from calib.questions.choices import read_choices
from calib.traces.schema import Status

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


class Choice(Method):
    def read(self, text: str, question: str) -> str | None:
        if _SEVERAL_LETTERS.fullmatch(text) and "or" not in text and "/" not in text:
            return ", ".join(sorted(set(re.findall("[A-Z]", text))))
        return read_choice(text, read_choices(question))

    def compare(self, answer: str, golds: tuple[str, ...], question: str) -> Verdict:
        wanted = {self.read(gold, question) for gold in golds} - {None}
        return self.read(answer, question) in wanted if wanted else Status.GRADER_ERROR

    def check_gold(self, table: pa.Table, source: str) -> None:
        refuse_unread_gold(self, table, source, "the letter or the text of an option")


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
