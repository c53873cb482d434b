"""A server's chat completion, parsed into only the fields that are used."""

import json
import re

import msgspec

from calib.engines.logprobs import token_confidences
from calib.engines.protocol import Completion, Request
from calib.grading.thinking import after_thinking
from calib.traces.schema import Status

NO_LOGPROBS = "The server gave no top log-probabilities."
WITHOUT_LOGPROBS = (
    "Token confidence needs them. To sample without, for majority votes, pass --engine-args logprobs=false."
)
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class _Alternative(msgspec.Struct, gc=False):
    logprob: float | None = None


class _Token(msgspec.Struct, gc=False):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


class _Part(msgspec.Struct):
    text: str | None = None


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Details(msgspec.Struct):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: _Details | None = None


class _Body(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


class Reply:
    """Raises ValueError for what is not a chat completion."""

    def __init__(self, content: bytes) -> None:
        try:
            body = msgspec.json.decode(content, type=_Body, strict=False)
        except ValueError:  # servers also write NaN, -Infinity and halves of characters, which JSON forbids
            body = msgspec.convert(json.loads(content.decode(errors="replace")), _Body, strict=False)
        choice, usage = (body.choices or [_Choice()])[0], body.usage or _Usage()
        message = choice.message or _Message()
        parts = message.content if isinstance(message.content, list) else [_Part(message.content)]
        self.text = whole_characters("".join(part.text or "" for part in parts)).lstrip()
        self.reasoning = whole_characters(message.reasoning or message.reasoning_content or "").strip()
        self.is_refusal, self.finish_reason = bool(message.refusal), choice.finish_reason
        self.tokens, self.prompt_tokens = usage.completion_tokens or 0, usage.prompt_tokens or 0
        self.hidden_tokens = (usage.completion_tokens_details or _Details()).reasoning_tokens or 0
        self.tops = [
            [alternative.logprob for alternative in token.top_logprobs or ()]
            for token in (choice.logprobs or _Logprobs()).content or ()
        ]

    @property
    def shows_thinking(self) -> bool:
        wrote_nothing = self.finish_reason == "length" and not self.text
        is_marked = after_thinking(self.text) != self.text.strip()
        return bool(self.reasoning or self.hidden_tokens or wrote_nothing or is_marked)

    def completion(self, request: Request, needs_logprobs: bool) -> Completion:
        counts = self.tokens, self.prompt_tokens
        if self.is_refusal:  # the model's own choice to give no answer
            return Completion("", *counts, "refusal")
        confidence = token_confidences(self.tops) if needs_logprobs else None
        if fault := self._fault() or (needs_logprobs and confidence is None and NO_LOGPROBS):
            return Completion(None, *counts, status=Status.ENGINE_ERROR, error=fault)
        text = request.sampling.cut(self.text)  # the server may not have been given the stop texts
        finish_reason = self.finish_reason if text == self.text else "stop"
        if self.reasoning and request.sampling.token_confidence:  # the trace is all that the model wrote
            text = f"<think>\n{self.reasoning}\n</think>\n\n{text}"
        return Completion(text, *counts, finish_reason, confidence)

    def _fault(self) -> str | None:
        """Why this reply says nothing of whether the model knows the answer."""
        went_on_reasoning = 2 * self.hidden_tokens > self.tokens or len(self.reasoning) > len(self.text)
        if self.finish_reason == "length" and (went_on_reasoning or not self.text):
            return "The token limit was spent on reasoning before the answer was written. Raise --max-tokens."
        if after_thinking(self.text) == "" and self.finish_reason != "length":
            return f"The reply was empty ({self.finish_reason})."
        if self.finish_reason not in ("stop", "length"):
            return f"The reply was cut short ({self.finish_reason})."
        return None


def whole_characters(text: str) -> str:
    """Half an emoji cannot be written as UTF-8."""
    return LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)
