"""OpenAI, Azure OpenAI and compatible servers. Keys are read from this process's environment only."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import openai

from calib.engines.protocol import TOP_LOGPROBS, Completion, EngineConfig, Request
from calib.errors import InputError, JobError
from calib.traces.schema import Status

CLIENT_DEFAULTS = {"timeout": 1800.0, "max_retries": 6}  # the client backs off, and honours Retry-After
MOST_FAILURES_IN_A_ROW = 50
TRUSTED_HOSTS = ("api.openai.com", "localhost", "127.0.0.1", "::1")
TOO_LONG = ("context_length_exceeded", "maximum context length", "maximum model length")


class OpenAIEngine:
    """The API cannot begin the assistant's turn, so a request's prefill is only taken off the reply."""

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self.client = _client(config)
        self.threads = ThreadPoolExecutor(config.max_batch, "openai")
        self.failures_in_a_row = 0
        self.fatal: Exception | None = None

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        return [self.threads.submit(self._complete, request) for request in requests]

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        self.client.close()

    def _complete(self, request: Request) -> Completion:
        if self.fatal:
            raise self.fatal
        try:
            completion = self._call(request)
            failed = completion.status == Status.ENGINE_ERROR
            self.failures_in_a_row = self.failures_in_a_row + 1 if failed else 0
            if self.failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
                raise JobError(
                    f"{MOST_FAILURES_IN_A_ROW} calls in a row failed. The last: {completion.error}"
                )
        except (InputError, JobError) as error:
            self.fatal = error
            raise
        return completion

    def _call(self, request: Request) -> Completion:
        # A server's words about a key may quote part of it, so those are never passed on.
        try:
            reply = self.client.chat.completions.create(**self._arguments(request))
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(
                f"The server refused the key for {self.config.model}. Check OPENAI_API_KEY, or for "
                "another party's server CALIB_SERVER_KEY."
            ) from None
        except openai.NotFoundError:
            raise InputError(
                f"The server has no model {self.config.model!r}. Check its name and the address."
            ) from None
        except (openai.APIError, ValueError) as error:
            if getattr(error, "code", None) == "insufficient_quota":
                raise JobError(
                    "The account's quota is used up. Raise it, and run the command again."
                ) from None
            reason = f"{type(error).__name__}: {error}".replace(self.client.api_key, "[key]")[:500]
            status = (
                Status.PROMPT_TOO_LONG if any(sign in reason for sign in TOO_LONG) else Status.ENGINE_ERROR
            )
            return Completion(None, status=status, error=reason)
        return _completion(reply, request)

    def _arguments(self, request: Request) -> dict[str, Any]:
        sampling, template = request.sampling, dict(self.config.template_args)
        extra = {
            "top_k": sampling.top_k,
            "reasoning_effort": template.pop("reasoning_effort", None),
            "chat_template_kwargs": template,
        }
        passed = {
            name: value for name, value in self.config.engine_args.items() if name not in CLIENT_DEFAULTS
        }
        return {
            "model": self.config.model,
            "messages": request.messages,
            "max_completion_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": request.seed,
            "extra_body": {name: value for name, value in extra.items() if value} | passed,
            **({"stop": list(sampling.stop)} if sampling.stop else {}),
            **({"logprobs": True, "top_logprobs": TOP_LOGPROBS} if sampling.token_confidence else {}),
        }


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


def _completion(reply: Any, request: Request) -> Completion:
    choice = next(iter(getattr(reply, "choices", None) or ()), None)
    if choice is None or choice.message is None:
        return Completion(None, status=Status.ENGINE_ERROR, error="The reply was empty.")
    tokens, prompt_tokens = (
        getattr(reply.usage, name, None) or 0 for name in ("completion_tokens", "prompt_tokens")
    )
    if choice.message.refusal:  # the model's own choice to give no answer
        return Completion("", tokens, prompt_tokens, "refusal")
    text = choice.message.content or ""
    if choice.finish_reason not in ("stop", "length") or (not text and choice.finish_reason == "stop"):
        reason = f"The reply was {'cut short' if text else 'empty'} ({choice.finish_reason})."
        return Completion(None, tokens, prompt_tokens, status=Status.ENGINE_ERROR, error=reason)
    steps = [step.top_logprobs for step in getattr(choice.logprobs, "content", None) or ()]
    confidence = None
    if steps and all(len(top) >= TOP_LOGPROBS for top in steps):
        largest = [sorted(entry.logprob for entry in top)[-TOP_LOGPROBS:] for top in steps]
        confidence = -np.array(largest, np.float32).mean(axis=1)
    return Completion(
        text.lstrip().removeprefix(request.prefill), tokens, prompt_tokens, choice.finish_reason, confidence
    )
