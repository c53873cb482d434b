"""A web server in the replica's own process, with what Ray Serve's proxy would otherwise see to."""

import asyncio
import socket
import time
from collections.abc import Callable

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calib.errors import InputError
from calib.serving.app import error_response
from calib.serving.calls import ApiError

KEEP_ALIVE_SECONDS = 90
LEFT = 499  # the status that is counted for a caller who left


def listening_socket(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Gate:
    """Lets `running` calls in at once and `waiting` more queue, and cancels one whose caller leaves."""

    def __init__(
        self,
        app: ASGIApp,
        running: int,
        waiting: int,
        check_health: Callable[[], None],
        count: Callable[[int, float], None],
    ) -> None:
        """`count` hears of each call's status and seconds."""
        self.app, self.check_health, self.count = app, check_health, count
        self.slots, self.room = asyncio.Semaphore(running), running + waiting

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/-/healthz":
            await self._health()(scope, receive, send)
            return
        start, status = time.perf_counter(), LEFT

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._admitted if self.room else _turn_away)(scope, receive, noting_status)
        finally:
            self.count(status, time.perf_counter() - start)

    async def _admitted(self, scope: Scope, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue(1)

        async def work() -> None:
            async with self.slots:
                await self.app(scope, messages.get, send)

        async def until_gone() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await messages.put(message)

        self.room -= 1
        tasks = asyncio.create_task(work()), asyncio.create_task(until_gone())
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
        finally:
            self.room += 1
            for task in tasks:
                task.cancel()

    def _health(self) -> ASGIApp:
        try:
            self.check_health()
        except Exception:
            return PlainTextResponse("The engine has stopped.", 503)
        return PlainTextResponse("success")


async def _turn_away(scope: Scope, receive: Receive, send: Send) -> None:
    response = error_response(ApiError(429, "queue_full", "Too many calls are waiting. Try again soon."))
    response.headers["Retry-After"] = "1"
    await response(scope, receive, send)


class Listener:
    """It serves on the running event loop, from now until it is closed."""

    def __init__(self, app: ASGIApp, listener: socket.socket, drain_seconds: int) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            access_log=False,
            log_config=None,
            log_level="error",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=drain_seconds,
        )
        self.server = uvicorn.Server(config)
        self.serving = asyncio.create_task(self.server.serve([listener]))

    async def close(self) -> None:
        self.server.should_exit = True
        await self.serving
