"""The final answer of a response. It never looks at the gold answer."""

from functools import cache

from calib.grading.boxes import boxes_from_last
from calib.grading.protocol import GraderOptions, Method, make_method
from calib.grading.reply import final_text
from calib.grading.stated import without_confidence

ENDED_EARLY = ("low_confidence", "aborted")


def extract_answer(response: str, grader: str, truncated: bool = False, question: str = "") -> str | None:
    """The answer in the form that `grader` compares, or None."""
    method, text = _method(grader), final_text(response, question)
    text = text if method.reads_confidence else without_confidence(text)
    return method.extract(text, truncated, question) if text else None


def trace_answer(
    response: str, grader: str, finish_reason: str | None, question: str, exact: bool
) -> str | None:
    """The answer that a trace is graded on and votes with. One that was ended early has none."""
    if finish_reason in ENDED_EARLY:
        return None
    if exact:
        return last_box(response)
    return extract_answer(response, grader, finish_reason == "length", question)


def last_box(text: str) -> str | None:
    """The last `\\boxed{...}` anywhere, thinking included, as written: the CDG paper's rule."""
    return next((box.content or None for box in boxes_from_last(text)), None)


@cache
def _method(grader: str) -> Method:
    return make_method(GraderOptions(grader))
