"""One call's share of an engine, which is given back when the call ends or its caller leaves."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, TypeVar

from calib.engines.protocol import Completion, Engine, Request

Result = TypeVar("Result")


class _Leased:
    """The engine, keeping note of what is submitted to it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._futures: list[Future[Completion]] = []
        self._lock = threading.Lock()
        self._has_ended = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        futures = self._engine.submit(requests)
        with self._lock:
            self._futures += futures
        if self._has_ended:
            self.end()
            raise CancelledError
        return futures

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
            self._engine.abort(self._futures)


async def leased(engine: Engine, threads: Executor, work: Callable[[Any], Result]) -> Result:
    """`work(engine)`, which may block. If this is cancelled, all that it has submitted is aborted."""
    lease = _Leased(engine)
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work, lease)
    finally:
        lease.end()
