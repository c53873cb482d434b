"""Where a response marks its answer."""

import re
from collections.abc import Iterator

from calib.grading.stated import without_confidence
from calib.grading.thinking import after_thinking

TAIL_CHARACTERS = 4000  # how far from the end an answer without a box is looked for

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +([^\s${}]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_REST = r"[*_\s]{0,20}+(?P<rest>\\\[[^\]]{0,500}\\\]|\$\$[^$]{1,500}\$\$|[^\n]+)"
_LABELLED = re.compile(
    r"(?:(?i:final answer)[*_]{0,2}(?: ?:| is\b:?|(?=\n))|(?:^[*_# ]{0,6}(?i:answer)|\bAnswer)[*_]{0,2} ?:"
    rf"|^####(?= *\S+ *$)){_REST}",
    re.MULTILINE,
)
_REPLY = re.compile(rf"^A:(?!.*\nB:){_REST}", re.MULTILINE | re.DOTALL)  # as in "Q: ... A: ...", not a list
_MARKED_UP = re.compile(
    r'"(?:final[ _])?answer"\s*:\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,}]+))|<answer>([^<]*)</answer>', re.I
)
_IN_PASSING = re.compile(rf"\b(?:the|my) (?:correct |best |right )?answer is\b:?{_REST}", re.I)
SENTENCE_END = re.compile(r"(?<=[^\sA-Z][.!?])(?<!\b[SMDJ][tr]\.)(?<!Mrs\.)\s+(?=[A-Z])")


def marked_answers(text: str, truncated: bool) -> Iterator[str]:
    boxed, box_end = _last_box(text)
    weaker = [] if boxed else [_IN_PASSING, _REPLY]
    stated = _stated(text[max(box_end, len(text) - TAIL_CHARACTERS) :], truncated, weaker)
    yield from filter(None, (stated, boxed))


def final_text(response: str) -> str:
    """What the response says to the user, without thinking or a stated confidence."""
    return without_confidence(after_thinking(response) or "")


def _last_box(text: str) -> tuple[str | None, int]:
    """The content of the last box that is closed and not empty, and where it ends."""
    limit = len(text)
    for box in reversed(list(_BOX.finditer(text))):
        if box[1]:
            return box[1].rstrip("."), box.end()
        depth = 1
        for brace in _BRACE.finditer(text, box.end(), limit):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                if content := text[box.end() : brace.start()].strip():
                    return content, brace.end()
                break
        limit = box.start()
    return None, 0


def _stated(text: str, truncated: bool, weaker: list[re.Pattern[str]]) -> str | None:
    """What follows the last `Final answer:` or its like; else what follows a `weaker` sign."""
    if "nswer" not in text and "NSWER" not in text and "A:" not in text and "####" not in text:
        return None
    if marked := _MARKED_UP.findall(text):
        return "".join(marked[-1]).replace("\\\\", "\\").replace('\\"', '"')
    for pattern in (_LABELLED, *weaker):
        for match in reversed(list(pattern.finditer(text))):
            rest = match["rest"].strip("*_ \r")
            # The limit may have cut "123" to "12".
            cut = truncated and match.end() == len(text) and not SENTENCE_END.search(rest)
            if rest and not cut and not rest.endswith("?"):
                return SENTENCE_END.split(rest)[0] if pattern is _IN_PASSING else rest
    return None
