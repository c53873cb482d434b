"""What callers send, and the errors that they get back."""

from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

import msgspec
from msgspec import Meta, Struct

from calib.questions.query import Query
from calib.traces.turns import UNSHOWN, read_turns

Json = dict[str, Any]
Count = Annotated[int, Meta(ge=1, le=10_000_000)]
Shape = TypeVar("Shape")

# Fields that say how a reply is sent or filed, and nothing of how it is written.
ENVELOPE = frozenset(
    {"model", "stream", "stream_options", "user", "metadata", "store", "service_tier", "safety_identifier"}
    | {"prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls"}
)
LIMITS = ("max_completion_tokens", "max_tokens")
SAMPLING = frozenset({"temperature", "top_p", "top_k", "stop", "seed", *LIMITS})
NEUTRAL = {"n": 1, "repetition_penalty": 1, "response_format": {"type": "text"}, "modalities": ["text"]}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatFields(Struct):
    """Those that we read. Their bounds keep a caller's mistake from stopping an engine that all share."""

    messages: Annotated[list[Json], Meta(min_length=1)]
    model: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=10)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, le=1_000_000)] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: str | Annotated[list[str], Meta(max_length=32)] | None = None
    seed: int | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0)] | None = None

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))


class Feedback(Struct, forbid_unknown_fields=True):
    id: str
    correct: bool | None = None  # of the text that the caller was given
    withheld_correct: bool | None = None  # of the model's first answer, where that was another text
    gold: str | list[str] | None = None


@dataclass(frozen=True)
class Call:
    body: Json  # as it was sent
    fields: ChatFields
    query: Query  # its messages as text, as traces hold them

    @classmethod
    def of(cls, body: Json) -> Self:
        fields = checked(body, ChatFields)
        try:
            if not all("role" in message for message in fields.messages):
                raise ValueError("each needs a role")
            turns = read_turns(fields.messages)
        except (ValueError, TypeError) as error:
            raise ApiError(400, "invalid_request", f"Cannot read `messages`: {error}.") from None
        question = next((turn["content"] for turn in reversed(turns) if turn["role"] == "user"), None)
        return cls(body, fields, Query.of({"question": question, "messages": turns}))

    @property
    def other_fields(self) -> list[str]:
        """Those that we do not handle, unless their value changes nothing."""
        others = self.body.keys() - ENVELOPE - SAMPLING - {"messages"}
        return sorted(name for name in others if self.body[name] and self.body[name] != NEUTRAL.get(name))

    @property
    def has_media(self) -> bool:
        return any(UNSHOWN.search(content) for _, content in self.query.conversation)


def answered_call(body: Json) -> tuple[Call, str]:
    """What was asked, and its answer: `response`, or else the last message."""
    response = body.get("response")
    call = Call.of({name: value for name, value in body.items() if name != "response"})
    role, content = call.query.conversation[-1]
    if response is None and role == "assistant":
        response, call = content, Call.of(call.body | {"messages": call.fields.messages[:-1]})
    if not (isinstance(response, str) and call.query.question):
        advice = "Give a user's message, and its answer as `response` or as the last message."
        raise ApiError(400, "invalid_request", advice)
    return call, response


def parsed(content: bytes) -> Json:
    try:
        return msgspec.json.decode(content, type=Json)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_request", f"The body must be a JSON object: {error}") from None


def checked(body: Json, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise ApiError(400, "invalid_request", str(error)) from None
