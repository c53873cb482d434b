"""How an error crosses from a worker: as a value, so that the user sees its message and no traceback."""

import pickle
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import ray

from calib.errors import InputError, JobError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# What users are told in one line. Anything else is a fault of ours, and keeps its traceback.
EXPECTED = (InputError, JobError, OSError)


def attempt(
    function: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
) -> Result | Exception:
    """On a worker: the function's result, or its error."""
    try:
        return function(*arguments, **options)
    except EXPECTED as error:
        return error


def unwrap(outcome: Result | Exception) -> Result:
    """On the driver: the result of an `attempt`, or its error raised again."""
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def result_of(reference: ray.ObjectRef) -> Any:
    """Wait for a remote `attempt`."""
    return unwrap(ray.get(reference))


def as_row(outcome: object) -> dict[str, bytes]:
    """A value as a row of Ray Data, which would otherwise take it apart."""
    return {"pickle": pickle.dumps(outcome)}


def from_row(row: dict[str, bytes]) -> Any:
    return unwrap(pickle.loads(row["pickle"]))
