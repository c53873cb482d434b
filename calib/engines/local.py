"""What vLLM and transformers share: one thread that owns the model, fed by any number of callers."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import cast

import numpy as np

from calib.engines.live import LiveReading, LiveTrace, Pending
from calib.engines.protocol import Completion, Progress, Reading, ReadingResult, Request
from calib.engines.tokens import MEASURES, PieceDecoder, Tokens, decode_pieces
from calib.errors import EngineDied, InputError
from calib.models.chat import REFUSALS, Chat
from calib.models.thoughts import opened_by
from calib.traces.schema import Status

MARK_TOKENS = 32  # enough for any mark that opens thinking
NOT_FINITE = "The model's logits are not finite. Try another --dtype."


def too_long(what: str, tokens: int, max_length: int) -> str:
    return f"{what} has {tokens:,} tokens and the model takes {max_length:,}."


class LocalEngine(ABC):
    """New work joins between steps, so the batch stays full while long traces finish."""

    def __init__(
        self, chat: Chat, max_length: int, end_tokens: set[int], is_short_of_memory: bool = False
    ) -> None:
        self.chat, self.max_length, self.end_tokens = chat, max_length, end_tokens
        self.is_short_of_memory = is_short_of_memory  # so that `max_length` is less than was asked for
        self.waiting: deque[Pending] = deque()
        self._unfinished: set[Future] = set()
        self._aborted: set[Future] = set()
        self._tokens_written = 0
        self._changed = threading.Condition()
        self._death: Exception | None = None
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()

    @abstractmethod
    def step(self) -> None:
        """Take what fits from `waiting`, and advance everything that is running by one token."""

    @abstractmethod
    def drop(self, futures: set[Future]) -> list[LiveTrace]:
        """Take these traces out of the batch. Those that are still in `waiting` are not meant."""

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        # A question's samples share their messages.
        prompts: dict[tuple[int, str], tuple[list[int], str]] = {}
        futures, traces = [], []
        for request in requests:
            if self.is_short_of_memory and request.sampling.max_tokens >= self.max_length:
                raise InputError(self._memory_advice)
            future: Future[Completion] = Future()
            futures.append(future)
            try:
                if (key := (id(request.messages), request.prefill)) not in prompts:
                    prompt = self.chat.encode(request.messages, request.prefill)
                    prompts[key] = prompt, opened_by(self.chat.tokenizer.decode(prompt[-MARK_TOKENS:]))
            except REFUSALS as error:
                future.set_result(Completion(None, status=Status.BAD_ROW, error=str(error)))
                continue
            prompt, opening = prompts[key]
            if (left := self.max_length - len(prompt)) < 1:
                reason = too_long("The prompt", len(prompt), self.max_length)
                future.set_result(Completion(None, status=Status.PROMPT_TOO_LONG, error=reason))
                continue
            thinks = self.chat.thinking and not request.prefill
            allowed = request.sampling.max_tokens + (request.sampling.thinking_tokens if thinks else 0)
            traces.append(trace := LiveTrace(request, prompt, allowed, min(allowed, left), opening, future))
            if request.on_text:
                trace.decoder, trace.unsent = PieceDecoder(self.chat.tokenizer), opening
        self._enqueue(traces)
        return futures

    def read(self, readings: Sequence[Reading]) -> list[ReadingResult | None]:
        work = [LiveReading(one) if len(one.tokens) < self.max_length else None for one in readings]
        self._enqueue(list(filter(None, work)))
        return [item.future.result() if item else None for item in work]

    def abort(self, futures: Iterable[Future[Completion]]) -> None:
        with self._changed:
            self._aborted.update(future for future in futures if not future.done())

    def progress(self) -> Progress:
        return Progress(len(self._unfinished), self._tokens_written)

    def close(self) -> None:
        self._die(EngineDied("The engine was closed."))
        self._thread.join()

    def append(self, trace: LiveTrace, token: int) -> str | None:
        """Add a token, whose confidence is already there. Returns why the trace ends with it, if it does."""
        trace.tokens.append(token)
        self._tokens_written += 1
        if token in self.end_tokens or self._has_stop_text(trace):
            return "stop"
        trace.send_text()
        if len(trace.tokens) == trace.max_tokens:
            return "length"
        return "low_confidence" if trace.below_floor else None

    def finish(self, trace: LiveTrace, reason: str) -> None:
        tokens = trace.tokens
        if not trace.is_sound:
            return self.fail(trace, NOT_FINITE)
        if self.is_short_of_memory and reason == "length" and len(tokens) < trace.allowed_tokens:
            return self.fail(trace, self._memory_advice)  # the machine's limit says nothing of the answer
        text = trace.request.sampling.cut(self._text(trace))
        confidence = np.array(trace.confidence) if trace.request.sampling.token_confidence else None
        completion = Completion(text, len(tokens), len(trace.prompt), reason, confidence)
        if trace.request.sampling.token_details:
            pieces = decode_pieces(self.chat.tokenizer, self._written(trace))
            measures = np.array(trace.measures, np.float32).reshape(-1, len(MEASURES))
            completion.tokens = Tokens(pieces, measures[: len(pieces)])
        return trace.future.set_result(completion)

    def fail(self, trace: LiveTrace, reason: str) -> None:
        trace.future.set_result(Completion(None, status=Status.ENGINE_ERROR, error=reason))

    def _text(self, trace: LiveTrace) -> str:
        """Special tokens stay, since some models mark their thinking with them.

        So does a mark that ended the prompt: without it, thinking that is cut off would read as an answer.
        """
        return trace.opening + self.chat.tokenizer.decode(self._written(trace))

    def _written(self, trace: LiveTrace) -> list[int]:
        tokens = trace.tokens.tolist()
        return tokens[:-1] if tokens and tokens[-1] in self.end_tokens else tokens

    def _has_stop_text(self, trace: LiveTrace) -> bool:
        if not (stops := trace.request.sampling.stop):
            return False
        longest = max(len(stop.encode()) for stop in stops)  # a token is at least one byte
        tail = self.chat.tokenizer.decode(trace.tokens[-longest:].tolist())
        if not any(stop in tail for stop in stops):
            return False
        text = self._text(trace)
        return trace.request.sampling.cut(text) != text

    def _end_aborted(self) -> None:
        with self._changed:
            futures, self._aborted = self._aborted, set()
            unbegun = [item for item in self.waiting if item.future in futures]
            self.waiting = deque(item for item in self.waiting if item.future not in futures)
        for trace in (*unbegun, *self.drop(futures)):
            self.finish(cast(LiveTrace, trace), "aborted")

    @property
    def _memory_advice(self) -> str:
        return (
            f"The GPU's memory holds a context of {self.max_length:,} tokens, too few for the prompt and "
            "--max-tokens. Raise --tensor-parallel, or accept shorter answers with --max-length."
        )

    def _enqueue(self, work: Sequence[Pending]) -> None:
        with self._changed:
            if self._death:
                raise self._death
            for item in work:
                self._unfinished.add(item.future)
                item.future.add_done_callback(self._unfinished.discard)
            self.waiting.extend(work)
            self._changed.notify()

    def _serve(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._unfinished or self._death)
                if self._death:
                    break
                if self._aborted:
                    self._end_aborted()
                else:
                    self.step()
        except InputError as error:
            self._die(error)
        except BaseException as error:
            death = EngineDied(f"{type(error).__name__}: {error}")
            death.__cause__ = error
            self._die(death)
        for future in list(self._unfinished):
            future.set_exception(self._death)

    def _die(self, death: Exception) -> None:
        with self._changed:
            self._death = self._death or death
            self._changed.notify()
