"""Whether a model thinks before it answers, as its chat template shows, and how it writes that down."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from calib.grading.thinking import after_thinking, outside_thinking

# The arguments by which templates turn thinking on.
SWITCHES = ("enable_thinking", "thinking")
HARMONY_TURN = "<|start|>assistant"


@dataclass(frozen=True)
class ThoughtFormat:
    opening: str
    closing: str
    spacing: str = "\n"  # inside both marks; twice that follows the closing one
    is_required: bool = False  # the answer cannot simply begin the assistant's turn

    def is_open(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opening.rstrip())

    def is_closed(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.closing)

    def after(self, prompt: str, thought: str) -> str:
        """The prompt continued with the thought, up to where the final answer begins."""
        if self.is_closed(prompt):
            return prompt
        if self.is_open(prompt):
            prompt += "" if prompt[-1].isspace() else self.spacing
        else:
            prompt += self.opening + self.spacing
        return f"{prompt}{thought}{self.spacing}{self.closing}{2 * self.spacing}"


class _Harmony(ThoughtFormat):
    """Thinking and answer are messages of their own, in two channels."""

    def after(self, prompt: str, thought: str) -> str:
        analysis = f"{self.opening}{thought}<|end|>{HARMONY_TURN}" if thought else ""
        return prompt + analysis + self.closing


HARMONY = _Harmony("<|channel|>analysis<|message|>", "<|channel|>final<|message|>", "", is_required=True)
FORMATS = (
    HARMONY,
    ThoughtFormat("<think>", "</think>"),
    ThoughtFormat("<thinking>", "</thinking>"),
    ThoughtFormat("<thought>", "</thought>"),
    ThoughtFormat("<seed:think>", "</seed:think>", ""),
    ThoughtFormat("[THINK]", "[/THINK]", ""),
    ThoughtFormat("◁think▷", "◁/think▷", ""),
    ThoughtFormat("<|channel>thought\n", "<channel|>", ""),
)
_MARKS = re.compile(
    "|".join(
        re.escape(mark.strip())
        for mark in (f"<|end|>{HARMONY_TURN}", *(m for form in FORMATS for m in (form.opening, form.closing)))
    )
)


def find_format(template: str, render: Callable[..., str]) -> ThoughtFormat | None:
    """None for a model that answers at once. `render(**arguments)` gives the prompt for some question.

    The vocabulary is no guide: many models that never think have the tokens for it.
    """
    prompt = render()
    if prompt.endswith(HARMONY_TURN):
        return HARMONY
    if opened := next((form for form in FORMATS if form.is_open(prompt)), None):
        return replace(opened, is_required=True)
    if any(form.is_closed(prompt) for form in FORMATS):
        return None
    if any(render(**{switch: True}) != prompt for switch in SWITCHES):
        return None  # it can think, and was not told to
    return next((form for form in FORMATS if form.closing in template), None)


def opened_by(prompt: str) -> str:
    """The mark that a reply needs before it, if its prompt has opened the thinking."""
    return next((form.opening + form.spacing for form in FORMATS if form.is_open(prompt)), "")


def split_thinking(response: str) -> tuple[str, str | None]:
    """The thinking with its marks, and the rest of the text: None if the thinking was cut off."""
    if (answer := after_thinking(response)) is None:
        return response, None
    if not answer and outside_thinking(response):  # it gave its answer first, and then reasons
        return "", response
    thinking = response[: max(0, response.rfind(answer))]
    return (thinking, response[len(thinking) :]) if thinking.strip() else ("", response)


def is_answered(response: str | None) -> bool:
    """False for a response that ends inside its thinking, or with it."""
    if response is None:
        return False
    thinking, answer = split_thinking(response)
    return not thinking or bool(answer and answer.strip())


def without_marks(thinking: str) -> str:
    return _MARKS.sub("", thinking).strip()
