"""The table of traces: one row is one sampled answer."""

from enum import StrEnum
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from calib.storage import Location

KEY = ("model", "dataset", "question_id", "sample")

MESSAGES = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
FLOATS = pa.list_(pa.float32())
SIGNAL_PREFIX = "signal_"

SCHEMA = pa.schema(
    {
        "model": pa.string(),
        "dataset": pa.string(),
        "question_id": pa.string(),
        "sample": pa.int64(),
        "question": pa.string(),
        "messages": MESSAGES,
        "context": pa.string(),
        "gold": pa.list_(pa.string()),
        "response": pa.string(),
        "answer": pa.string(),
        "correct": pa.bool_(),
        "confidence": pa.float64(),
        "scorer": pa.string(),
        "token_confidence": FLOATS,
        "token_logprobs": FLOATS,
        "num_tokens": pa.int64(),
        "finish_reason": pa.string(),
        "status": pa.string(),
    }
)

ROW_GROUP_BYTES = 16 << 20


class Status(StrEnum):
    """`ok`, or why a value of the row is missing."""

    OK = "ok"
    NO_ANSWER = "no_answer"
    NO_GOLD = "no_gold"
    ABORTED = "aborted"
    NO_CONFIDENCE = "no_confidence"
    BAD_ROW = "bad_row"
    PROMPT_TOO_LONG = "prompt_too_long"
    ENGINE_ERROR = "engine_error"
    GRADER_ERROR = "grader_error"
    GRADER_TIMEOUT = "grader_timeout"


NOT_GENERATED = frozenset({Status.BAD_ROW, Status.PROMPT_TOO_LONG, Status.ENGINE_ERROR})
FAILED = NOT_GENERATED | {Status.GRADER_ERROR, Status.GRADER_TIMEOUT}


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """`table` with these columns set or added. Those of `SCHEMA` get its types."""
    for name, values in columns.items():
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, SCHEMA.field(name).type if name in SCHEMA.names else None)
        position = table.schema.get_field_index(name)
        table = (
            table.append_column(name, values) if position < 0 else table.set_column(position, name, values)
        )
    return table


def write_parquet(table: pa.Table, target: Location) -> None:
    """Write in row groups small enough that a reader's memory stays bounded."""
    floats = [f"{field.name}.list.element" for field in table.schema if field.type == FLOATS]
    rows_per_group = max(1, table.num_rows * ROW_GROUP_BYTES // max(1, table.nbytes))
    with target.create() as stream:
        pq.write_table(
            table,
            stream,
            compression="zstd",
            compression_level=1,
            use_dictionary=[field.name for field in table.schema if pa.types.is_string(field.type)],
            use_byte_stream_split=floats,
            row_group_size=min(rows_per_group, 1 << 20),
        )
