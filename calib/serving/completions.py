"""OpenAI's chat completion, whole and as the chunks of a stream."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from calib.engines.protocol import Completion
from calib.serving.calls import Json

Send = Callable[[Json], Awaitable[None]]  # takes one chunk


class Answer(NamedTuple):
    reply: Json  # for the caller
    completion: Completion  # for the signals

    @property
    def message(self) -> Json:
        return self.reply["choices"][0]["message"]

    @property
    def calls_tool(self) -> bool:
        return bool(self.message.get("tool_calls") or self.message.get("function_call"))


def text_choice(text: str, finish_reason: str | None = "stop") -> Json:
    message = {"role": "assistant", "content": text}
    return {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}


def delta_chunk(**delta: str) -> Json:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}


def whole_chunk(reply: Json) -> Json:
    """All that the reply says, as one chunk."""

    def part(choice: Json) -> Json:
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        return {
            "index": choice["index"],
            "delta": delta,
            "logprobs": choice["logprobs"],
            "finish_reason": None,
        }

    return _without_content(reply) | {"choices": list(map(part, reply["choices"]))}


def closing_chunks(reply: Json, with_usage: bool) -> list[Json]:
    """Each has the decision, so that whichever is last does."""
    ends = [
        {"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}
        for choice in reply["choices"]
    ]
    usage: Json = {"choices": [], "usage": reply.get("usage")}
    return [_without_content(reply) | chunk for chunk in [{"choices": ends}, *[usage] * with_usage]]


def _without_content(reply: Json) -> Json:
    return {name: value for name, value in reply.items() if name not in ("choices", "usage")}
