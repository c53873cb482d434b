"""The value that a mathematical sentence gives."""

import re

from calib.grading.markers import SENTENCE_END, TAIL_CHARACTERS
from calib.grading.notation import bare, plain_number
from calib.grading.words import CARDINALS, is_number, words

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


def _statement(text: str) -> str:
    """The first sentence, without a closing remark such as `(since ...)` or `(9 x 2)`."""
    text = SENTENCE_END.split(text.strip()[:TAIL_CHARACTERS], maxsplit=1)[0].rstrip(". ")
    remark = None if re.fullmatch(r"\d+ \(\d+/\d+\)", text) else _REMARK.search(text)  # 2 (3/4) may be 2.75
    if remark and (_PROSE.search(remark[1]) or _ARITHMETIC.fullmatch(remark[1])):
        return text[: remark.start()] if _NUMBER.search(text, 0, remark.start()) else text
    return text


def is_value(stated: str) -> bool:
    """A value with at most its unit, not a sentence."""
    text = bare(_statement(stated).replace("**", ""))
    return bool(plain_number(text) or (_NUMBER.search(text) and not _PROSE.search(text)))


def stated_value(text: str, question: str) -> str | None:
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


def concluding_value(text: str, question: str) -> str | None:
    """The result in the last sentence that has one. Numbers that the question gave come second."""
    given = set(_NUMBER.findall(question.replace("$", "")))
    lines = re.sub(r"<<[^<>]*>>", "", text[-TAIL_CHARACTERS:]).splitlines()
    for sentence in reversed([part for line in lines for part in SENTENCE_END.split(line)]):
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
