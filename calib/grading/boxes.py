"""Answers in `\\boxed{...}`."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from calib.grading.languages import AND, OR
from calib.grading.notation import TEXT
from calib.grading.units import UNIT

MOST_BOXES = 12  # in one answer

RETRACTION = re.compile(
    r"\b(?:wait|actually|oops|wrong|incorrect|mistake|slip|fails|correction|instead|scratch that"
    r"|second thought|reject\w*|extraneous|no(?=,))\b",
    re.IGNORECASE,
)
_OPENING = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +([^\s${}]+)|\s*\Z)")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BLANK = re.compile(
    r"(?:[\s${}~]|\\(?:boxed|fbox|text|mathrm|q?quad|phantom\{\w*\}|[lc]?dots|[()\[\],;:! ])|\.\.\.|\?)*+"
)
_INSTRUCTION = re.compile(r"\b(?:in|into|within|inside|using|use|with)(?: an?| the)? [$`\\(]*\Z")
_LAYOUT = re.compile(
    r"\\(?:text|q?quad|[()\[\],;! \\])|[${}*&]|\b[a-zA-Z](?:_\{?\w\}?)? ?=|\([a-z]\)|(?<=\n) *(?:-|\d[.)])"
)
_CONCLUSION = re.compile(r"\b(?:so|thus|hence|therefore|answer|result)\b", re.IGNORECASE)
_NUMBER = re.compile(r"-?(?:\\[dt]?frac)?[\d.,/{}]+")
_MINUS_BEFORE = re.compile(r"(?:(?<![\w)}] )(?<![\w)}-])-|(?<=is )(?:negative|minus) (?:\$|\\\( ?)?)\Z")
_UNIT_AFTER = re.compile(rf"(?:(?:\$|\\\))? |(?: |\\[, ])*{TEXT}\{{ ?)({UNIT})")
_REJECTED = re.compile(
    r"[\s$\\)\].,]{0,8}(?:(?:but|wait|no),? )*(?:(?:that|this|which) ?)?(?:is|was|'s) (?:wrong|incorrect)\b",
    re.IGNORECASE,
)
_ANOTHER = re.compile(r"\b(?:an|[Tt]he )other (?:root|solution|value|one|is)\b")
_JOINT = re.compile(rf"[,;\uff0c]|{AND}|{OR}")
_NEXT_STEP = re.compile(
    r"[.!?:。]\s|=|\\approx|\\implies|arrow|\b(?:so|thus|hence|therefore|then|but|not|no|which"
    r"|giv\w+|get|"
    r"answer|total|in all|altogether|overall|now|sum|product|i\.e|about|approximately|equivalently|rather)\b",
    re.IGNORECASE,
)


class Box(NamedTuple):
    content: str  # blank if the box is empty, never closed or rejected
    start: int
    end: int


def is_blank(answer: str) -> bool:
    """Nothing but space or an empty box. A lone `}` or `$` may be an answer."""
    return not answer.strip() or ("\\" in answer and _BLANK.fullmatch(answer) is not None)


def boxes_from_last(text: str) -> Iterator[Box]:
    """A box that only repeats an instruction, as in "put it in \\boxed{}", is none."""
    limit = len(text)
    for opening in reversed(list(_OPENING.finditer(text))):
        box = Box(opening[1].rstrip("."), *opening.span()) if opening[1] else _closed(text, opening, limit)
        limit = box.start
        if not _BLANK.fullmatch(box.content):
            yield box
        elif not _is_instruction(text[max(0, box.start - 60) : box.start]):
            yield box._replace(content="")


def final_box(text: str, truncated: bool) -> Box | None:
    """The last box, with those that are listed just before it: `\\boxed{2} and \\boxed{9}` holds `2, 9`."""
    boxes = islice(boxes_from_last(text), MOST_BOXES)
    last = next(boxes, None)
    if last and truncated and not last.content and last.end == len(text):
        earlier = next(boxes, None)  # it stands, unless the cut box was about to replace it
        if earlier and not RETRACTION.search(text, earlier.end):
            repeats = earlier.content.startswith(text[last.start :].partition("{")[2])
            last = earlier if repeats or not _CONCLUSION.search(text, earlier.end) else last
    if last is None or not last.content:
        return last
    before = text[max(0, last.start - 20) : last.start]
    if _REJECTED.match(text, last.end) or before.rstrip(" $\\(").endswith(" not"):
        return last._replace(content="")
    listed = [last]
    for box in boxes:
        if not box.content or not _lists(text[box.end : listed[0].start]):
            break
        listed.insert(0, box)
    if len(listed) > 1:
        return Box(", ".join(dict.fromkeys(box.content for box in listed)), listed[0].start, last.end)
    if not _NUMBER.fullmatch(last.content):
        return last
    sign = "-" if last.content[0] != "-" and _MINUS_BEFORE.search(before) else ""
    unit = _UNIT_AFTER.match(text, last.end)
    return last._replace(content=f"{sign}{last.content} {unit[1] if unit else ''}".rstrip())


def _is_instruction(before: str) -> bool:
    return bool(_INSTRUCTION.search(before)) and not RETRACTION.search(before.partition("\\boxed")[2])


def _closed(text: str, opening: re.Match[str], limit: int) -> Box:
    depth = 1
    for brace in _BRACE.finditer(text, opening.end(), limit):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return Box(text[opening.end() : brace.start()].strip(), opening.start(), brace.end())
    return Box("", opening.start(), limit)


def _lists(between: str) -> bool:
    if len(between) > 80:
        return False
    words = _LAYOUT.sub(" ", between)
    is_joined = _ANOTHER.search(words) or (_JOINT.search(words) and not _NEXT_STEP.search(words))
    return not re.search(r"[\w=>→⇒≈.!?:。]", words) or bool(is_joined and not RETRACTION.search(words))
