"""Answers from a model that this process holds."""

import asyncio
from concurrent.futures import Executor
from dataclasses import replace

from calib.engines.protocol import Completion, Request, TokenEngine, generate
from calib.serving.calls import ApiError, Call, Json
from calib.serving.completions import Answer, Send, delta_chunk, text_choice
from calib.serving.lease import leased
from calib.traces.schema import Status

# To ignore one of these would give a reply of another form than the caller relies on.
UNSUPPORTED = ("tools", "functions", "response_format", "n", "modalities", "audio")
CALLERS_FAULTS = {Status.PROMPT_TOO_LONG: "context_length_exceeded", Status.BAD_ROW: "invalid_request"}


class LocalModel:
    def __init__(self, engine: TokenEngine, threads: Executor) -> None:
        self.engine, self.threads = engine, threads

    def ignored(self, call: Call) -> list[str]:
        lacking = [f"`{name}`" for name in call.other_fields if name in UNSUPPORTED]
        if lacking := lacking + ["images, audio or files"] * call.has_media:
            raise ApiError(
                400,
                "unsupported_parameter",
                f"A model that calib runs itself does not take {lacking[0]}. "
                "Put calib in front of a server that does, with --base-url.",
            )
        return call.other_fields

    async def answer(self, body: Json, request: Request, send: Send | None = None) -> Answer:
        limit = min(request.sampling.max_tokens, self.engine.max_length - 1)
        request = replace(request, sampling=replace(request.sampling, max_tokens=limit))
        completion = await (self._streamed(request, send) if send else self._whole(request))
        if code := CALLERS_FAULTS.get(completion.status):
            raise ApiError(400, code, str(completion.error))
        if completion.text is None:
            raise ApiError(500, "engine_error", str(completion.error))
        usage = {
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": completion.num_tokens,
            "total_tokens": completion.prompt_tokens + completion.num_tokens,
        }
        choice = text_choice(completion.text, completion.finish_reason)
        return Answer({"choices": [choice], "usage": usage}, completion)

    async def _whole(self, request: Request) -> Completion:
        return await leased(self.engine, self.threads, lambda engine: generate(engine, [request])[0])

    async def _streamed(self, request: Request, send: Send) -> Completion:
        loop, sent = asyncio.get_running_loop(), 0
        pieces: asyncio.Queue[str | None] = asyncio.Queue()

        def on_text(piece: str) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        async def send_text(text: str) -> int:
            if text:
                await send(delta_chunk(content=text, **({} if sent else {"role": "assistant"})))
            return len(text)

        writing = asyncio.create_task(self._whole(replace(request, on_text=on_text)))
        writing.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                sent += await send_text(piece)
        finally:
            writing.cancel()
        await send_text((writing.result().text or "")[sent:])  # what might have begun a stop text
        return writing.result()
