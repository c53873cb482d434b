"""A server's chat completion, parsed into only the fields that are used."""

import codecs
import json
import re
from typing import Any

import msgspec
import numpy as np

from calib.engines.logprobs import choice_logprobs, server_measures, token_confidences
from calib.engines.protocol import Completion, Request
from calib.engines.tokens import Tokens
from calib.grading.thinking import after_thinking
from calib.models.thoughts import split_thinking
from calib.traces.schema import Status

NO_LOGPROBS = "The server gave no top log-probabilities."
WITHOUT_LOGPROBS = (
    "Token confidence needs them. To sample without, for majority votes, pass --engine-args logprobs=false."
)
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class _Alternative(msgspec.Struct, gc=False):
    logprob: float | None = None


class _Token(msgspec.Struct, gc=False):
    token: str | None = None
    bytes: list[int] | None = None
    logprob: float | None = None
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
        self.content = content
        choice, usage = (body.choices or [_Choice()])[0], body.usage or _Usage()
        message = choice.message or _Message()
        parts = message.content if isinstance(message.content, list) else [_Part(message.content)]
        self.text = whole_characters("".join(part.text or "" for part in parts)).lstrip()
        self.reasoning = whole_characters(message.reasoning or message.reasoning_content or "").strip()
        self.is_refusal, self.finish_reason = bool(message.refusal), choice.finish_reason
        self.tokens, self.prompt_tokens = usage.completion_tokens or 0, usage.prompt_tokens or 0
        self.hidden_tokens = (usage.completion_tokens_details or _Details()).reasoning_tokens or 0
        self.written = (choice.logprobs or _Logprobs()).content or []
        self.tops = [[other.logprob for other in token.top_logprobs or ()] for token in self.written]

    @property
    def shows_thinking(self) -> bool:
        wrote_nothing = self.finish_reason == "length" and not self.text
        is_marked = after_thinking(self.text) != self.text.strip()
        return bool(self.reasoning or self.hidden_tokens or wrote_nothing or is_marked)

    def completion(self, request: Request, has_logprobs: bool) -> Completion:
        """Unless `has_logprobs`, the server was not asked for them."""
        counts, sampling = (self.tokens, self.prompt_tokens), request.sampling
        if self.is_refusal:  # the model's own choice to give no answer
            return Completion("", *counts, "refusal")
        confidence = token_confidences(self.tops) if has_logprobs and sampling.needs_top else None
        lacks = confidence is None if sampling.needs_top else sampling.token_details and not self.written
        if fault := self._fault() or (has_logprobs and lacks and NO_LOGPROBS):
            return Completion(None, *counts, status=Status.ENGINE_ERROR, error=fault)
        text = request.sampling.cut(self.text)  # the server may not have been given the stop texts
        finish_reason = self.finish_reason if text == self.text else "stop"
        if self.reasoning and request.sampling.token_confidence:  # the trace is all that the model wrote
            text = f"<think>\n{self.reasoning}\n</think>\n\n{text}"
        completion = Completion(
            text, *counts, finish_reason, confidence if sampling.token_confidence else None
        )
        if sampling.token_details and self.written:
            logprobs = [token.logprob for token in self.written]
            completion.tokens = Tokens(self._pieces(), server_measures(logprobs, self.tops, confidence))
        if sampling.choices and self.written:
            completion.choices = self._choices(sampling.choices)
        return completion

    def _pieces(self) -> list[str]:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        return [
            decode(bytes(token.bytes)) if token.bytes else whole_characters(token.token or "")
            for token in self.written
        ]

    def _choices(self, words: tuple[str, ...]) -> np.ndarray | None:
        """At the first word after the thinking."""
        # Only now are the alternatives' texts parsed, which would double the time of every other reply.
        tokens: list[Any] = json.loads(self.content.decode(errors="replace"))["choices"][0]["logprobs"][
            "content"
        ]
        pieces = self._pieces()
        thinking, text = len(split_thinking("".join(pieces))[0]), 0
        for token, piece in zip(tokens, pieces, strict=True):
            if (text := text + len(piece)) > thinking and any(map(str.isalpha, piece)):
                listed = [(other["token"], other["logprob"]) for other in token.get("top_logprobs") or ()]
                return choice_logprobs(listed, words)
        return None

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
