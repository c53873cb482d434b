"""What every engine takes and gives."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from calib.engines.tokens import Tokens
from calib.models.chat import Chat, Message
from calib.models.thoughts import split_thinking
from calib.traces.schema import Status

TOP_LOGPROBS = 20
THINKING_TOKENS = 8192  # the room that a model gets for thinking, unless the user sets a limit


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0  # 0 is off
    stop: tuple[str, ...] = ()
    token_confidence: bool = False
    thinking_tokens: int = 0  # added to `max_tokens` for a model that thinks first
    token_details: bool = False  # fill in the completion's `tokens`
    alternatives: bool = False  # with all their measures, which a server takes longer to send
    choices: tuple[str, ...] = ()  # for a server: the words in lower case, of which the answer is one

    @property
    def needs_top(self) -> bool:
        """Whether a server must send the top 20 log-probabilities of each token."""
        return self.token_confidence or self.alternatives or bool(self.choices)

    def cut(self, text: str) -> str:
        """The text up to the first stop text that follows any thinking."""
        thinking, answer = split_thinking(text)
        if answer is None:
            return text
        for stop in self.stop:
            answer = answer.partition(stop)[0]
        return thinking + answer


@dataclass(frozen=True)
class Floor:
    """End a trace once the mean confidence of its last `window` tokens is below `bar`."""

    window: int
    bar: float


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    sampling: Sampling
    prefill: str = ""  # begins the assistant's turn, and is not part of the completion's text
    seed: int = 0
    use_adapter: bool = False
    floor: Floor | None = None
    # An engine that holds the model calls this on its own thread, with the beginning of the text as it grows.
    on_text: Callable[[str], None] | None = None


@dataclass
class Completion:
    """A finished request. Unless `status` is ok, `text` is None and `error` says why."""

    text: str | None
    num_tokens: int = 0
    prompt_tokens: int = 0
    finish_reason: str | None = None  # stop, length, low_confidence, aborted or refusal
    token_confidence: np.ndarray | None = None
    status: Status = Status.OK
    error: str | None = None
    tokens: Tokens | None = None
    choices: np.ndarray | None = None  # the log-probability of each of the sampling's


@dataclass(frozen=True, eq=False)
class Reading:
    """A text that exists, and what is asked of it."""

    tokens: Sequence[int]
    use_adapter: bool = False
    choices: tuple[int, ...] = ()  # tokens that may come next
    measured: range = range(0)  # the places of the tokens whose measures are wanted; never the first
    states: range = range(0)  # those whose hidden states are


class ReadingResult(NamedTuple):
    choices: np.ndarray | None = None  # raw log-probabilities
    measures: np.ndarray | None = None  # [token, MEASURES]
    states: np.ndarray | None = None  # after the middle layer: the mean of all but the last, then the last


@dataclass(frozen=True)
class EngineConfig:
    """Everything that a worker needs to start an engine. It never holds a key."""

    model: str
    engine: str = "auto"
    adapter: str | None = None
    dtype: str = "auto"
    max_batch: int = 64  # 0 is the engine's own default
    max_length: int | None = None
    tensor_parallel: int = 1
    trust_remote_code: bool = False
    base_url: str | None = None
    template_args: dict[str, Any] = field(default_factory=dict)
    engine_args: dict[str, Any] = field(default_factory=dict)


class Progress(NamedTuple):
    in_flight: int  # requests that are waiting or running
    tokens: int  # written since the engine started


class Engine(Protocol):
    """Safe to call from many threads, whose requests are batched together."""

    @property
    def facts(self) -> dict[str, Any]:
        """What ran, for a job's summary."""
        ...

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        """A row's own failure is a `Completion`; a future raises only if all must stop."""
        ...

    def abort(self, futures: Iterable[Future[Completion]]) -> None:
        """Each that is unfinished soon resolves as `aborted`, with what it has written so far."""
        ...

    def progress(self) -> Progress: ...

    def close(self) -> None: ...


class TokenEngine(Engine, Protocol):
    """An engine that holds the model itself, and so can read any token's probability."""

    chat: Chat
    max_length: int

    def read(self, readings: Sequence[Reading]) -> list[ReadingResult | None]:
        """What they begin with is run once, where the engine can. None for one that is too long."""
        ...


def generate(engine: Engine, requests: Sequence[Request]) -> list[Completion]:
    return [future.result() for future in engine.submit(requests)]
