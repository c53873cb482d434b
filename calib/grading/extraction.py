"""The final answer of a response. It never looks at the gold answer."""

import re

from calib.grading.closed import read_choice, read_yes_no
from calib.grading.notation import bare, plain_number
from calib.grading.stated import without_confidence
from calib.grading.thinking import after_thinking
from calib.grading.words import CARDINALS, is_number, words
from calib.questions.choices import read_choices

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
_SENTENCE_END = re.compile(r"(?<=[^\sA-Z][.!?])(?<!\b[SMDJ][tr]\.)(?<!Mrs\.)\s+(?=[A-Z])")
_MATH_SPAN = re.compile(
    r"\$\$([^$]+)\$\$|\$(?!\s)([^$]+)(?<!\s)\$(?!\d)|\\\((.{1,500}?)\\\)|\\\[(.{1,500}?)\\\]", re.S
)
_SYMBOL = r"(?:\\pi\b|π|(?:√|\\sqrt)\d+|(?:√|\\?sqrt)[({][^(){}]{1,30}[)}])"
_TWO_UNITS = (
    r"\d+ (?:year|hour|hr|minute|foot|feet|ft|pound|lb)s?,? (?:and )?"
    r"\d+ (?:month|minute|min|second|inch|ounce|oz)(?:e?s)?\b"
)
_NUMBER = re.compile(
    rf"(?<![\w.^{{])(?:(?<![)}}] )(?<!\d )-)?\$?(?:{_TWO_UNITS}|{_SYMBOL}(?:/\d+)?"
    r"|\\[dt]?frac\{\d+\}\{\d+\}|(?:\d+ )?\d+/\d+"
    r"|(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)(?:\\?%| (?:thousand|[mb]illion)\b)?)"
    rf"(?:(?: ?[+*-] ?\d*| )?(?:{_SYMBOL}|pi\b)(?:/\d+)?|\^-?\d+|\^\{{-?\d+\}}|[²³])*"
)
_BOLD = re.compile(r"(?<!\S)\*\*([^*=\s][^*=]{0,29})(?:\*\*|$)")
_REMARK = re.compile(r"(?<=[\w%$*}]) \(((?:[^()]|\([^()]*\))*)\)[*. ]*$")
_ARITHMETIC = re.compile(r"[\d.$]+(?: ?[-+*/=x\u00d7÷] ?[\d.$]+)+")
_SETTING = re.compile(r"(?:in|after|for|over|during|with|at|on|if|when)\b", re.I)  # "In 4 weeks, ..."
_PROSE = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|exp)(?:[a-zA-Z]{3}|(?:is|so|of|to|or)\b)")


def extract_answer(response: str, grader: str, truncated: bool = False, question: str = "") -> str | None:
    """The answer in the form that `grader` compares, or None.

    A boxed or stated answer comes first. A response with neither is read as a whole, unless it was cut off.
    """
    text = final_text(response)
    boxed, box_end = _last_box(text)
    weaker = [] if boxed else [_IN_PASSING] if grader == "choice" else [_IN_PASSING, _REPLY]
    stated = _stated(text[max(box_end, len(text) - TAIL_CHARACTERS) :], truncated, weaker)
    if boxed and not (stated and (grader != "math" or _is_value(stated))):
        return boxed if grader == "math" else read_answer(bare(boxed), grader, question)
    if stated and (answer := read_answer(stated, grader, question)):
        return answer
    if truncated or not text:
        return None
    return _concluding_value(text, question) if grader == "math" else read_answer(text, grader, question)


def trace_answer(
    response: str, grader: str, finish_reason: str | None, question: str, exact: bool
) -> str | None:
    """The answer that a trace is graded on and votes with. One that was ended as unsure has none."""
    if finish_reason == "low_confidence":
        return None
    if exact:
        return last_box(response)
    return extract_answer(response, grader, finish_reason == "length", question)


def read_answer(text: str, grader: str, question: str = "") -> str | None:
    """Text that is known to be the answer, in the form that `grader` compares."""
    if grader == "yesno":
        return read_yes_no(text)
    if grader == "choice":
        return read_choice(text, read_choices(question))
    if grader == "math":
        return last_box(text) or _stated_value(text, question)
    return text.strip() or None


def final_text(response: str) -> str:
    """What the response says to the user, without thinking or a stated confidence."""
    return without_confidence(after_thinking(response) or "")


def last_box(text: str) -> str | None:
    """The last complete `\\boxed{...}` anywhere, thinking included, as written: the CDG paper's rule."""
    return _last_box(text)[0]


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
            cut = truncated and match.end() == len(text) and not _SENTENCE_END.search(rest)
            if rest and not cut and not rest.endswith("?"):
                return _SENTENCE_END.split(rest)[0] if pattern is _IN_PASSING else rest
    return None


def _statement(text: str) -> str:
    """The first sentence, without a closing remark such as `(since ...)` or `(9 x 2)`."""
    text = _SENTENCE_END.split(text.strip()[:TAIL_CHARACTERS], maxsplit=1)[0].rstrip(". ")
    remark = None if re.fullmatch(r"\d+ \(\d+/\d+\)", text) else _REMARK.search(text)  # 2 (3/4) may be 2.75
    if remark and (_PROSE.search(remark[1]) or _ARITHMETIC.fullmatch(remark[1])):
        return text[: remark.start()] if _NUMBER.search(text, 0, remark.start()) else text
    return text


def _is_value(stated: str) -> bool:
    """A value with at most its unit, not a sentence."""
    text = bare(_statement(stated).replace("**", ""))
    return bool(plain_number(text) or (_NUMBER.search(text) and not _PROSE.search(text)))


def _stated_value(text: str, question: str) -> str | None:
    """The mathematics in a stated answer: `$18 a day.` gives `18`."""
    text = _statement(text)
    bold = _numbers(" ".join(_BOLD.findall(text)), spelled=False)
    text = text.replace("**", "").rstrip(". ")
    if spans := _spans(text):
        return (
            ", ".join(spans)
            if not _PROSE.search(re.sub(r"\band\b", "", _MATH_SPAN.sub("", text)))
            else _likeliest(spans, text, question)
        )
    if not _PROSE.search(re.sub(r"\\text\{[^{}]*\}", "", text)):
        return _result(text) or None
    if re.search(r"\d or \$?-?\d", text):
        return text
    result = text.rpartition("=")[2]
    numbers = bold or _numbers(result)
    return _likeliest(numbers, "" if bold else result, question) if numbers else text


def _likeliest(values: list[str], sentence: str, question: str) -> str:
    """The first value that neither comes from the question nor sets the scene."""
    if _SETTING.match(sentence):
        values = [*values[1:], values[0]]
    return min(values, key=_numbers(question, spelled=False).__contains__)


def _concluding_value(text: str, question: str) -> str | None:
    """The result in the last sentence that has one. Numbers that the question gave come second."""
    given = set(_NUMBER.findall(question.replace("$", "")))
    lines = re.sub(r"<<[^<>]*>>", "", text[-TAIL_CHARACTERS:]).splitlines()
    for sentence in reversed([part for line in lines for part in _SENTENCE_END.split(line)]):
        sentence = re.sub(r"^\W*(?:Step \d+[:.]|\d+[.)] )", "", sentence)
        if bold := _NUMBER.findall(" ".join(re.findall(r"\*\*([^*=]{1,30})\*\*", sentence))):
            return bold[-1].replace("$", "")
        sentence = sentence.replace("**", "").strip()
        spans = _spans(sentence)
        if not _PROSE.search(sentence) and not spans and re.search(r"\d|\\[a-z]", sentence):
            return _result(sentence.rstrip(". ")) or None
        after_spans = _MATH_SPAN.split(sentence)[-1]
        if spans and not _NUMBER.search(after_spans):
            return spans[-1]
        if "=" in sentence and (results := _numbers(sentence.rpartition("=")[2])):
            return results[0]
        if numbers := _numbers(sentence, spelled=len(text) < 200):
            return ([number for number in numbers if number not in given] or numbers)[-1]
    return None


def _spans(text: str) -> list[str]:
    return [span for groups in _MATH_SPAN.findall(text) if (span := _result("".join(groups)))]


def _result(expression: str) -> str:
    """`3 + 4 = 7` gives `7`. An equation in unknowns is kept whole."""
    left, _, right = expression.rpartition("=")
    unknowns = re.search(r"[a-zA-Z]", re.sub(r"\\text\{[^{}]*\}|\\[a-zA-Z]+|(?<=\d) ?x ?(?=\d)", "", left))
    return (expression if unknowns and "=" not in left else right).strip()


def _numbers(text: str, spelled: bool = True) -> list[str]:
    found = [number.replace("$", "") for number in _NUMBER.findall(text)]
    text = re.sub(r"(?i)\b(?:no|the|this|that|which|any) one\b|\bone (?:of|can|must)\b", "", text)
    if not found and spelled and CARDINALS.keys() & re.findall(r"[a-z]+", text.lower()):
        return [word for word in words(text) if is_number(word)]
    return found
