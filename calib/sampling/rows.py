"""Rows with their completions."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from calib.engines.protocol import Completion
from calib.traces.schema import FLOATS, Status, with_columns

NO_QUESTION = Completion(None, status=Status.BAD_ROW, error="The row has no question.")

# The completions' `tokens`, on their way to the estimators. It is never stored.
TOKEN_DETAILS = "token_details"
TOKEN_DETAILS_TYPE = pa.struct({"pieces": pa.list_(pa.string()), "measures": FLOATS})

Failure = tuple[Status, str | None]  # a status and its `error`


def with_completions(rows: pa.Table, completions: Sequence[Completion]) -> pa.Table:
    rows = with_columns(
        rows,
        response=[completion.text for completion in completions],
        num_tokens=[completion.num_tokens for completion in completions],
        prompt_tokens=pa.array([completion.prompt_tokens for completion in completions], pa.int64()),
        finish_reason=[completion.finish_reason for completion in completions],
        status=[str(completion.status) for completion in completions],
        error=pa.array([completion.error for completion in completions], pa.string()),
    )
    if any(completion.tokens for completion in completions):
        details = [done.tokens and (done.tokens.pieces, done.tokens.measures.ravel()) for done in completions]
        rows = with_columns(rows, **{TOKEN_DETAILS: pa.array(details, TOKEN_DETAILS_TYPE)})
    confidences = [completion.token_confidence for completion in completions]
    has_confidences = any(values is not None for values in confidences)
    return with_columns(rows, token_confidence=confidences) if has_confidences else rows


def with_failures(rows: pa.Table, failures: Mapping[int, Failure]) -> pa.Table:
    """`rows` with the status and error of these row numbers replaced."""
    if not failures:
        return rows
    unset: list[str | None] = [None] * len(rows)
    status, error = (
        rows[name].to_pylist() if name in rows.column_names else unset.copy() for name in ("status", "error")
    )
    for index, failure in failures.items():
        status[index], error[index] = failure
    return with_columns(rows, status=status, error=pa.array(error, pa.string()))
