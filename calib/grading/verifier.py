"""The program that `checker` starts: math-verify behind a pipe, one JSON line in and one out.

The kernel ends it when a request passes its budget of processor time. That works inside a C call that
never returns, and after the parent has died, and a busy machine causes no false time-outs.
"""

import json
import logging
import math
import signal
import sys
from functools import lru_cache
from typing import Any

from math_verify import parse, verify


@lru_cache(maxsize=4096)
def parsed(answer: str) -> list[Any]:
    return parse(f"\\boxed{{{answer}}}", parsing_timeout=None, raise_on_error=True)


def equal(gold: str, answer: str) -> bool:
    # Most answers are wrong, and their values show it ten times sooner than simplifying does.
    if "%" not in gold + answer:
        wanted, given = value(gold), value(answer)
        if wanted is not None and given is not None and abs(wanted - given) > 1e-4 * (1 + abs(wanted)):
            return False
    return verify(parsed(gold), parsed(answer), timeout_seconds=None, raise_on_error=True)


@lru_cache(maxsize=4096)
def value(answer: str) -> float | None:
    try:
        number = float(parsed(answer)[0].evalf())
    except (AttributeError, IndexError, TypeError, ValueError, ArithmeticError):
        return None
    return number if math.isfinite(number) else None


def serve(seconds: float) -> None:
    logging.disable()  # math-verify warns that its own time-outs are off
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    replies, sys.stdout = sys.stdout, sys.stderr
    equal("\\frac{x}{2}", "\\sqrt{2}")  # the first use is slow, and no answer's fault
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        reply: dict[str, Any]
        try:
            reply = {"result": equal(*arguments) if name == "equal" else value(*arguments)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"[:200]}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
