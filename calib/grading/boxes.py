"""Answers in `\\boxed{...}`."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from calib.grading.languages import AND, OR
from calib.grading.units import UNIT

MOST_BOXES = 12  # in one answer

RETRACTION = re.compile(
    r"\b(?:wait|actually|oops|wrong|incorrect|mistake|slip|fails|correction|instead|scratch that"
    r"|second thought)\b",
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
_UNIT_AFTER = re.compile(rf"(?:\$|\\\))? ({UNIT})")
_JOINT = re.compile(rf"[,;\uff0c]|{AND}|{OR}")
_NEXT_STEP = re.compile(
    r"[.!?:。]\s|=|\\approx|\\implies|arrow|\b(?:so|thus|hence|therefore|then|but|not|no|which"
    r"|giv\w+|get|"
    r"answer|total|in all|altogether|overall|now|sum|product|i\.e|about|approximately|equivalently|rather)\b",
    re.IGNORECASE,
)


class Box(NamedTuple):
    content: str  # blank if the box is empty or never closed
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
        elif not _INSTRUCTION.search(text, max(0, box.start - 20), box.start):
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
    listed = [last]
    for box in boxes:
        if not box.content or not _lists(text[box.end : listed[0].start]):
            break
        listed.insert(0, box)
    if len(listed) > 1:
        return Box(", ".join(dict.fromkeys(box.content for box in listed)), listed[0].start, last.end)
    if (unit := _UNIT_AFTER.match(text, last.end)) and re.fullmatch(r"-?[\d.,]+", last.content):
        return last._replace(content=f"{last.content} {unit[1]}")
    return last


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
    return not words.strip() or bool(
        _JOINT.search(words) and not _NEXT_STEP.search(words) and not RETRACTION.search(words)
    )
