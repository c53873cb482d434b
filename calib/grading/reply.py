"""The part of a response that replies to the question."""

import re

from calib.grading.boxes import RETRACTION
from calib.grading.languages import ANSWER, QUESTION_WORDS
from calib.grading.thinking import outside_thinking

_WRAPPER = re.compile(
    r"<(?:/?(?:response|output|solution)|\|(?:(?:begin|end)_of_solution|(?:START|END)_(?:RESPONSE|TEXT))\|)>"
    r"|\[END FINAL RESPONSE\]"
)
_END_OF_TURN = re.compile(
    r"<(?:[|\uff5c](?:im_end|im_start|eot(?:_id)?|start_header_id|end|endoftext|end_of_text"
    r"|end_of_turn|return"
    r"|[uU]ser|end▁of▁sentence)[|\uff5c]|end_of_turn|start_of_turn|turn\||eos|/s)>|\[INST\]|\nuser\n"
)
_HEADING = re.compile(
    r"\n[ *#\[]{0,6}+(?:N(?:ew|ext) )?(?P<word>[^\W\d_a-z][^\W\d_]*+|(?<=[wt] )question)"
    r" ?(?P<number>\d{0,3}+)\**+(?:(?P<colon>[:\uff1a\]])|\.|(?=\n))"
)
# These may also head a part of the reply, and those of an example mostly do.
_PROBLEM_WORDS = ("problem", "exercise")
_EXAMPLE_WORDS = ("example", "input", "task")
_POSES_TASK = re.compile(r"[\s\S]{0,600}?(?:\?|\n[#* ]*(?:Solution|Answer))")
_WORD_PROBLEM = re.compile(r"\n\n[A-Z][^\n?]{0,500}[.,] (?i:how m|what )[^\n?]{1,200}\?(?= *\n)")
_MUSING = re.compile(r"\b(?:I|[Ww]e|[Ll]et|But|Hmm|So)\b")
_SAME_LINE = re.compile(r"(answer is .{1,80}?\.) ?(?=(?:Q|Question|Human): )")
_ANSWERED = re.compile(r"(?i:answer is|final answer)|\\boxed|#### ?\S+\s*$")
_LABELLED = re.compile(rf"{ANSWER}\** ?[:\uff1a]", re.IGNORECASE)
_INTRODUCTION = re.compile(r"(?:\b(?:let's|let us|let me|sure|okay)\b\D*|:\W*|^#.*)\Z", re.I | re.M)


def final_text(response: str, question: str = "") -> str:
    """Without thinking, or the turns that a model invents when nothing stops it."""
    text = outside_thinking(response)
    if ("<" in text and ">" in text) or any(map(text.__contains__, ("[INST]", "[END ", "\nuser\n"))):
        text = next(filter(str.strip, _END_OF_TURN.split(_WRAPPER.sub("", text))), "")
    return _before_word_problem(_before_new_question(text, question), question).strip()


def _before_new_question(text: str, question: str) -> str:
    """A reply may also repeat its own question, or work by asking itself smaller ones."""
    text, asks_itself, start = f"\n{text}", False, 0
    if "answer is" in text:
        text = _SAME_LINE.sub("\\1\n", text)
    for heading in _HEADING.finditer(text):
        if not _heads_question(heading):
            continue
        before = text[start : heading.start()]
        asked = text[heading.end() : heading.end() + 200].lstrip().partition("\n")[0].strip("* ")
        is_part = heading["number"] and f"{heading['word']} {heading['number']}" in question
        repeats = is_part or (len(asked) > 10 and asked in question)
        introduces = not before.strip() or (_INTRODUCTION.search(before[-200:]) and "Answer:" not in before)
        is_plain = heading["colon"] and heading["word"].lower() not in _EXAMPLE_WORDS
        is_over = is_plain or _LABELLED.search(before)
        if not repeats and (_ANSWERED.search(before) or (is_over and not (asks_itself or introduces))):
            return text[: heading.start()]
        asks_itself, start = not repeats if is_plain else asks_itself, heading.start()
    return text


def _heads_question(heading: re.Match[str]) -> bool:
    word = heading["word"].lower()
    if word not in QUESTION_WORDS and word not in _PROBLEM_WORDS + _EXAMPLE_WORDS:
        return False
    is_certain = heading["colon"] and word in QUESTION_WORDS
    return bool(is_certain or _POSES_TASK.match(heading.string, heading.end()))


def _before_word_problem(text: str, question: str) -> str:
    """Without a heading, an invented question is told by its new numbers, once the answer has been given."""
    problem = _WORD_PROBLEM.search(text) if "?" in text else None
    if not problem or RETRACTION.search(problem[0]) or _MUSING.search(problem[0]):
        return text
    before = text[: problem.start()]
    is_new = set(re.findall(r"\d+", problem[0])) - set(re.findall(r"\d+", f"{question} {before}"))
    return before if is_new and (_ANSWERED.search(before) or _LABELLED.search(before)) else text
