"""The program that `checker` starts: math-verify behind a pipe, one JSON line in and one out.

The kernel ends it when a request passes its budget of processor time. That works inside a C call that
never returns, and after the parent has died, and a busy machine causes no false time-outs.
"""

import json
import logging
import math
import re
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from math_verify import parse, verify
from sympy import Eq, Expr, FiniteSet, Interval, MatrixBase, MatrixExpr, Pow, Tuple
from sympy.core.relational import Relational

TINY = 1e-4

_TOKEN = re.compile(r"\d+(?:\.\d+)?|\\[a-zA-Z]+|\S")
# math-verify decides what these mean: mixed numbers, a product after a slash, and spaced digits.
_AMBIGUOUS = re.compile(r"\d ?[({]* ?\\frac|\d ?\(\d+/|/ ?[\d.]+ ?[\\(]|/ ?[\\({]|[\d)}] \d|[)}]\d")
_CLOSING = {"(": ")", "{": "}"}
_LARGEST = 1e9  # beyond this, a difference of floats may have lost all its digits


@lru_cache(maxsize=4096)
def parsed(answer: str) -> list[Any]:
    found = parse(f"\\boxed{{{answer}}}", parsing_timeout=None, raise_on_error=True)
    return list(map(worked_out, found))


def worked_out(reading: Any) -> Any:
    """math-verify fails on a sum, product or power of matrices, alone or as `v = ...`."""
    matrix = reading.rhs if isinstance(reading, Eq) and reading.lhs.is_Symbol else reading
    if isinstance(matrix, Pow) and matrix.base.is_Matrix:
        return matrix.base.doit() ** matrix.exp
    return matrix.doit() if isinstance(matrix, MatrixExpr) else reading


def equal(gold: str, answer: str) -> bool:
    # Most answers are wrong, and their values show it ten times sooner than simplifying does.
    result = answer if re.search(r"[,;<>!]|or|and|\\[lgn]e", answer) else answer.rpartition("=")[2]
    if (one := estimate(gold)) and (other := estimate(result)) and not math.isclose(one, other, rel_tol=1e-3):
        return False
    wanted, given = numbers(gold), numbers(answer)
    if "%" not in gold + answer and is_scalar(gold) and is_scalar(answer) and not close(wanted, given):
        return False
    if not verify(parsed(gold), parsed(answer), timeout_seconds=None, raise_on_error=True):
        return False
    # math-verify rounds to a fixed number of places, which makes all tiny values equal.
    tiny = [[number for number in side if 0 < abs(number) < TINY] for side in (wanted, given)]
    return close(*(sorted(side, key=abs) for side in tiny)) or not (wanted and given)


def value(answer: str) -> float | None:
    """The answer as a real number; None if it is anything else."""
    if estimated := estimate(answer):
        return estimated
    number = float(numbers(answer)[0]) if is_scalar(answer) and numbers(answer)[0].is_real else math.nan
    return number if math.isfinite(number) else None


def is_scalar(answer: str) -> bool:
    return len(numbers(answer)) == 1 and isinstance(parsed(answer)[0], Expr)


@lru_cache(maxsize=4096)
def numbers(answer: str) -> list[Any]:
    """The values of the answer's parts, where they have no unknowns. No float could hold `1/1000!`."""
    found = []
    for part in parts(parsed(answer)[0]) if parsed(answer) else ():
        with suppress(TypeError, ValueError, ArithmeticError, AttributeError):
            number = part.evalf(strict=True)  # raises for a zero in disguise
            if number.is_number and number.is_finite:
                found.append(number)
    return found


def parts(whole: Any) -> list[Any]:
    if isinstance(whole, MatrixBase | Tuple | FiniteSet):
        return [part for element in whole for part in parts(element)]
    if isinstance(whole, Relational | Interval):
        return [part for side in whole.args[:2] for part in parts(side)]
    return [whole] if isinstance(whole, Expr) else []


def close(first: list[Any], second: list[Any]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(abs(a - b) <= 1e-4 * abs(a) for a, b in pairs)


def estimate(expression: str) -> float | None:
    """The rough value of plain arithmetic, far sooner than by parsing. None for anything else."""
    if len(expression) > 200 or _AMBIGUOUS.search(expression):
        return None
    tokens = ["", *reversed(_TOKEN.findall(expression))]
    try:
        value = _sum(tokens)
    except (ValueError, ArithmeticError, IndexError):
        return None
    return value if tokens == [""] and abs(value) > 1e-2 else None


def _sum(tokens: list[str]) -> float:
    total = 0.0 if tokens[-1] == "-" else _product(tokens)
    while tokens[-1] in ("+", "-"):
        total += (1 if tokens.pop() == "+" else -1) * _product(tokens)
    return total


def _product(tokens: list[str]) -> float:
    product = _power(tokens)
    while tokens[-1] not in ("", "+", "-", ")", "}"):
        sign = tokens.pop() if tokens[-1] in ("*", "/", "\\cdot", "\\times") else "*"
        product = product / _power(tokens) if sign == "/" else product * _power(tokens)
    if abs(product) > _LARGEST:
        raise OverflowError
    return product


def _power(tokens: list[str]) -> float:
    base = _atom(tokens)
    if tokens[-1] != "^":
        return base
    tokens.pop()
    return math.pow(base, _atom(tokens))


def _atom(tokens: list[str]) -> float:
    token = tokens.pop()
    if token in _CLOSING:
        inside = _sum(tokens)
        if tokens.pop() != _CLOSING[token]:
            raise ValueError(token)
        return inside
    if token == "\\frac":
        return _atom(tokens) / _atom(tokens)
    if token == "\\sqrt":
        return math.sqrt(_atom(tokens))
    return math.pi if token == "\\pi" else float(token)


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
