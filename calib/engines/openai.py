"""OpenAI, Azure OpenAI and compatible servers. Keys are read from this process's environment only."""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import openai

from calib.engines.protocol import TOP_LOGPROBS, Completion, EngineConfig, Progress, Request
from calib.engines.replies import WITHOUT_LOGPROBS, Reply, whole_characters
from calib.engines.server_errors import NO_ROOM, TOO_LONG, error_words, unsupported_parameter
from calib.errors import InputError, JobError
from calib.traces.schema import Status

CLIENT_DEFAULTS = {"timeout": 1800.0, "max_retries": 6}  # the client backs off, and honours Retry-After
NOT_SENT = (*CLIENT_DEFAULTS, "thinks", "has_answered")
NOT_FOUND_PAUSES = (0.5, 1, 2)  # a gateway answers 404 while it moves a model, and the client never retries
MOST_FAILURES_IN_A_ROW = 50
TRUSTED_HOSTS = ("api.openai.com", "localhost", "127.0.0.1", "::1")


class OpenAIEngine:
    """The API cannot begin the assistant's turn, so a request's prefill is not sent.

    What it learns of the server goes into `config.engine_args`, so that other engines can start from there:
    None for a parameter that is left out, `thinks` for a model that thinks first, and `has_answered`.
    """

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self.client = _client(config)
        self.threads = ThreadPoolExecutor(config.max_batch, "server")
        self.lock = threading.Lock()
        self.unsent: set[Future[Completion]] = set()
        self.in_flight = self.tokens = self.failures_in_a_row = self.most_logprobs = 0
        self.fatal: Exception | None = None

    @property
    def facts(self) -> dict[str, Any]:
        left_out = sorted(name for name, value in self.config.engine_args.items() if value is None)
        top = {"top_logprobs": self.most_logprobs} if self.most_logprobs else {}
        return {"engine": "openai", "left_out": left_out, **top}

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        futures: list[Future[Completion]] = [Future() for _ in requests]
        with self.lock:
            self.unsent.update(futures)
        for request, future in zip(requests, futures, strict=True):
            self.threads.submit(self._serve, request, future)
        return futures

    def abort(self, futures: Iterable[Future[Completion]]) -> None:
        """A call that was sent runs to its end: closing it would lose the count of what it cost."""
        with self.lock:
            withdrawn = self.unsent.intersection(futures)
            self.unsent -= withdrawn
        for future in withdrawn:
            future.set_result(Completion("", finish_reason="aborted"))

    def progress(self) -> Progress:
        return Progress(len(self.unsent) + self.in_flight, self.tokens)

    def close(self) -> None:
        self.fatal = self.fatal or JobError("The engine was closed.")
        self.threads.shutdown()
        self.client.close()

    def _serve(self, request: Request, future: Future[Completion]) -> None:
        with self.lock:
            if future not in self.unsent:
                return
            self.unsent.remove(future)
            self.in_flight += 1
        try:
            try:
                completion = self._complete(request)
            finally:
                with self.lock:
                    self.in_flight -= 1
        except Exception as error:
            self.fatal = error
            future.set_exception(error)
        else:
            future.set_result(completion)

    def _complete(self, request: Request) -> Completion:
        if self.fatal:
            raise self.fatal
        try:
            completion = self._call(request)
        except (openai.APIError, ValueError) as error:
            completion = self._failure(error)
        with self.lock:
            self.tokens += completion.num_tokens
            failed = completion.status == Status.ENGINE_ERROR
            self.failures_in_a_row = self.failures_in_a_row + 1 if failed else 0
        if self.failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            raise JobError(f"{MOST_FAILURES_IN_A_ROW} calls in a row failed. The last: {completion.error}")
        return completion

    def _call(self, request: Request) -> Completion:
        """Calls again for as long as the server's answer teaches something that changes the call."""
        pauses, is_limited = list(NOT_FOUND_PAUSES), True
        while True:
            body = self.body(request, is_limited)
            try:
                # The client's typed parse would take thirty times as long.
                response = self.client.chat.completions.with_raw_response.create(
                    model=self.config.model, messages=[], extra_body=body
                )
            except openai.APIStatusError as error:
                if error.status_code == 404 and pauses:
                    time.sleep(pauses.pop(0))
                elif (name := unsupported_parameter(error)) in body:
                    self._learn(name, None)
                elif is_limited and NO_ROOM.search(error_words(error)) and self.body(request, False) != body:
                    is_limited = False
                else:
                    raise
                continue
            reply = Reply(response.content)
            self._learn("has_answered", True)
            self.most_logprobs = max(self.most_logprobs, *map(len, reply.tops), 0)
            if reply.shows_thinking:
                self._learn("thinks", True)
                if self.body(request, is_limited) != body:
                    continue
            return reply.completion(request, bool(body.get("logprobs")))

    def _learn(self, name: str, value: Any) -> None:
        with self.lock:
            self.config = replace(self.config, engine_args=self.config.engine_args | {name: value})

    def body(self, request: Request, is_limited: bool) -> dict[str, Any]:
        """Unless `is_limited`, a model that thinks gets whatever room the server's context leaves."""
        sampling, template = request.sampling, dict(self.config.template_args)
        given = {name: value for name, value in self.config.engine_args.items() if name not in NOT_SENT}
        thinks = self.config.engine_args.get("thinks")
        room = sampling.thinking_tokens if thinks else 0
        stop = () if thinks else sampling.stop  # a server would stop within the thinking
        limit = "max_completion_tokens" if given.get("max_completion_tokens", True) else "max_tokens"
        body = {
            "messages": request.messages,
            limit: sampling.max_tokens + room if is_limited or not room else None,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k or None,
            "seed": request.seed,
            "stop": list(stop) or None,
            "reasoning_effort": template.pop("reasoning_effort", None),
            "chat_template_kwargs": template or None,
        }
        if (sampling.needs_top or sampling.token_details) and given.get("logprobs", True):
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS if sampling.needs_top else None}
        if not given.get("logprobs", True):
            del given["logprobs"]  # some servers refuse the very name
        return {name: value for name, value in (body | given).items() if value is not None}

    def _failure(self, error: Exception) -> Completion:
        """The row's failure, unless every other row would meet it too."""
        status, model = getattr(error, "status_code", None), self.config.model
        is_first = not self.config.engine_args.get("has_answered")
        reason = f"{type(error).__name__}: {error_words(error)}".replace(self.client.api_key, "[key]")[:500]
        reason = whole_characters(reason)
        if status in (400, 403, 422) and "logprobs" in reason and is_first:
            raise InputError(f"The server refuses log-probabilities for {model}. {WITHOUT_LOGPROBS} {reason}")
        if status in (401, 403):  # a server's words about a key may quote part of it
            raise InputError(
                f"The server refused the key for {model}. Check OPENAI_API_KEY, or for another party's "
                "server CALIB_SERVER_KEY."
            ) from None
        if status == 404 and is_first:
            raise InputError(f"The server has no model {model!r}. Check its name and the address.")
        if getattr(error, "code", None) == "insufficient_quota":
            raise JobError("The account's quota is used up. Raise it, and run the command again.")
        too_long = TOO_LONG.search(reason)
        return Completion(
            None, status=Status.PROMPT_TOO_LONG if too_long else Status.ENGINE_ERROR, error=reason
        )


def _client(config: EngineConfig) -> openai.OpenAI:
    options: dict[str, Any] = {
        name: config.engine_args.get(name, value) for name, value in CLIENT_DEFAULTS.items()
    }
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if config.base_url:
        # OpenAI's key must not reach another party just because the job also has a judge.
        own_key = key if urlsplit(config.base_url).hostname in TRUSTED_HOSTS else ""
        server_key = os.environ.get("CALIB_SERVER_KEY", "").strip() or own_key or "no-key-given"
        return openai.OpenAI(base_url=config.base_url, api_key=server_key, **options)
    if not key:
        raise InputError(
            f"Set OPENAI_API_KEY, on every node, to call {config.model}; or name a server's address."
        )
    if not (endpoint := os.environ.get("OPENAI_AZURE_ENDPOINT")):
        return openai.OpenAI(api_key=key, **options)
    if not os.environ.get("OPENAI_API_VERSION"):
        raise InputError("OPENAI_AZURE_ENDPOINT is set, so OPENAI_API_VERSION must be too.")
    return openai.AzureOpenAI(azure_endpoint=endpoint, api_key=key, **options)
