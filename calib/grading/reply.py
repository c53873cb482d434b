"""The part of a response that replies to the question."""

import re

from calib.grading.thinking import outside_thinking

_WRAPPER = re.compile(
    r"<(?:/?(?:response|output|solution)|\|(?:(?:begin|end)_of_solution|(?:START|END)_(?:RESPONSE|TEXT))\|)>"
)
_END_OF_TURN = re.compile(
    r"<(?:[|\uff5c](?:im_end|im_start|eot(?:_id)?|start_header_id|end|endoftext|end_of_text"
    r"|end_of_turn|return"
    r"|[uU]ser|end▁of▁sentence)[|\uff5c]|end_of_turn|start_of_turn|turn\||eos|/s)>|\[INST\]|\nuser\n"
)
_NEW_QUESTION = re.compile(
    r"\n[ *#\[]{0,6}+(?=[QUHFPEIN\u0412问問])(?:(?:Q|Question|Next question|Instruction|QUESTION"
    r"|User|USER|Human|Frage|Pregunta|Вопрос|问题|問題)"
    r"|(?:Problem|Exercise)(?=[\s\S]{0,600}?(?:\?|\nSolution|\nAnswer)))"
    r" ?\d{0,3}\**[:\uff1a\]](?P<asked>.{0,200})"
)
_SAME_LINE = re.compile(r"(answer is .{1,80}?\.) (?=Q: |Question: )")
_ANSWERED = re.compile(r"(?i:answer is|final answer)|\\boxed|#### ?\S+\s*$")
_INTRODUCTION = re.compile(r"(?:\b(?:let's|let us|let me|sure|okay)\b\D*|:\W*|^#.*)\Z", re.I | re.M)


def final_text(response: str, question: str = "") -> str:
    """Without thinking, or the turns that a model invents when nothing stops it."""
    text = outside_thinking(response)
    if ("<" in text and ">" in text) or "[INST]" in text or "\nuser\n" in text:
        text = next(filter(str.strip, _END_OF_TURN.split(_WRAPPER.sub("", text))), "")
    return _before_new_question(text, question).strip()


def _before_new_question(text: str, question: str) -> str:
    """A reply may also repeat its own question, or work by asking itself smaller ones."""
    text, asks_itself, start = f"\n{text}", False, 0
    if "answer is" in text:
        text = _SAME_LINE.sub("\\1\n", text)
    for label in _NEW_QUESTION.finditer(text):
        before, asked = text[start : label.start()], label["asked"].strip("* ")
        repeats = len(asked) > 10 and asked in question
        introduces = not before.strip() or (_INTRODUCTION.search(before[-200:]) and "Answer:" not in before)
        if not repeats and (_ANSWERED.search(before) or not (asks_itself or introduces)):
            return text[: label.start()]
        asks_itself, start = not repeats, label.start()
    return text
