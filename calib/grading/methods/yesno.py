"""`yesno`: yes or no, true or false."""

import re

import pyarrow as pa

from calib.grading.hedges import without_asides
from calib.grading.languages import NO, YES
from calib.grading.markers import both_ends
from calib.grading.protocol import Method, Verdict, refuse_unread_gold
from calib.grading.words import words
from calib.traces.schema import Status

_YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_FOREIGN = {
    " ".join(words(word)): verdict for verdict, row in (("yes", YES), ("no", NO)) for word in row.split()
}
_ALONE = _YES_NO | _FOREIGN | {"y": "yes", "t": "yes", "1": "yes", "n": "no", "f": "no", "0": "no"}
# "No" answers the question in "No, it is not" and "so no.", but not in "no one knows".
_VERDICT = re.compile(
    r"\b(not )?(yes|true|false|no)\b[*_\"']*(?= *(?:[.,;:!()\n\u2013\u2014-]|$|because\b|since\b))", re.I
)
_OPENING = re.compile(
    r"\W*(yes\b|no(?=\*\*| \(| (?:it|he|she|they|there|the|an?|i|you|we|this|that)\b))", re.I
)
_INSTRUCTION = re.compile(
    r"[(\[]?[*'\"]{0,3}\b(?:yes|true)[*'\"]{0,3}(?:[ -]or[ -]| ?/ ?)[*'\"]{0,3}(?:no"
    r"|false)\b[*'\"]{0,3}[)\]]?",
    re.I,
)
_UNDECIDED = re.compile(r"\b(?:yes|true)\W+(?:(?:and|or)\W+)?(?:no|false)\b\W*(?:[.\n]|$)", re.I)


class YesNo(Method):
    def read(self, text: str, question: str) -> str | None:
        return read_yes_no(text)

    def compare(self, answer: str, golds: tuple[str, ...], question: str) -> Verdict:
        wanted = set(map(read_yes_no, golds)) - {None}
        return read_yes_no(answer) in wanted if wanted else Status.GRADER_ERROR

    def check_gold(self, table: pa.Table, source: str) -> None:
        refuse_unread_gold(self, table, source, "yes or no")


def read_yes_no(text: str) -> str | None:
    """`yes` or `no`, if the text opens with one or says only one of them."""
    text = _INSTRUCTION.sub("", without_asides(both_ends(text)))
    if alone := _ALONE.get(" ".join(words(text[:20])) if len(text) < 20 else ""):
        return alone
    if foreign := _FOREIGN.get(" ".join(words(re.split(r"[,.!\uff0c、。]", text[:20])[0]))):
        return foreign
    if _UNDECIDED.search(text):
        return None
    if opening := _OPENING.match(text) or re.match(r"\W*(no|true|false)[*_]*[.,;:!\n]", text, re.I):
        return _YES_NO[opening[1].lower()]
    said = {(_YES_NO[word.lower()] == "yes") != bool(negated) for negated, word in _VERDICT.findall(text)}
    return ("yes" if said.pop() else "no") if len(said) == 1 else None
