"""math-verify from any thread, in a process that can be killed, asked each thing once."""

import atexit
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from calib.traces.schema import Status

TIMEOUT_SECONDS = 5.0


class Checker:
    """Starts its process at the first request. A failure is returned as a `Status`, and remembered."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._remembered = lru_cache(maxsize=1 << 17)(self._exchange)

    def equal(self, gold: str, answer: str) -> bool | Status:
        with self._lock:
            return self._remembered("equal", gold, answer)

    def value(self, answer: str) -> float | Status | None:
        """The answer as a real number; None if it is anything else."""
        with self._lock:
            return self._remembered("value", answer)

    def close(self) -> None:
        """End the process and forget its replies. A later request starts another."""
        with self._lock:
            self._stop()
            self._remembered.cache_clear()

    def _exchange(self, *request: str) -> Any:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            command = [sys.executable, "-P", str(Path(__file__).with_name("verifier.py")), str(self.timeout)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin, flush=True)
        if reply := process.stdout.readline():
            return json.loads(reply).get("result", Status.GRADER_ERROR)
        return Status.GRADER_TIMEOUT if process.wait() == -signal.SIGPROF else Status.GRADER_ERROR

    def _stop(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None


@cache
def shared_checker(timeout: float) -> Checker:
    """One for grading and grouping alike, since each start takes a second or two."""
    checker = Checker(timeout)
    atexit.register(checker.close)
    return checker
