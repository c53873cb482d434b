"""The graded answers that training reads, in an order that does not depend on the input's."""

import hashlib
import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.traces.readers import read_traces

REQUIRED = ("question", "response", "correct")
OPTIONAL = ("messages", "context")
# A shard is tokenised in a few seconds.
ROWS_PER_SHARD, BYTES_PER_SHARD = 4000, 4 << 20


def read_answers(inputs: Sequence[Any], **options: Any) -> pa.Table:
    """The answers, sorted. Those to one question, in one conversation and context, share a `question_number`.

    `left_out` says why a row cannot be trained on.
    """
    table = read_traces(inputs, required=REQUIRED, columns=(*REQUIRED, *OPTIONAL), apart=(), **options)
    given = [name for name in OPTIONAL if name in table.column_names and table[name].null_count < len(table)]
    table = table.select([*REQUIRED, *given])
    asked = table["question"]
    if given:
        rows = (
            row for part in table.select(["question", *given]).to_batches(1024) for row in part.to_pylist()
        )
        asked = pa.array((hashlib.sha256(json.dumps(row).encode()).digest() for row in rows), pa.binary())
    table = table.append_column("question_number", pc.rank(asked, tiebreaker="dense"))
    # 32-bit offsets would overflow on more than 2 GB of text.
    large = [
        field.with_type(pa.large_string()) if field.type == pa.string() else field for field in table.schema
    ]
    table = table.cast(pa.schema(large))
    table = table.sort_by([(name, "ascending") for name in ("question_number", "response", "correct")])
    unasked = pc.equal(table["question"], "").fill_null(True)
    if "messages" in given:
        unasked = pc.and_(unasked, table["messages"].is_null())
    no_text = pc.or_(unasked, table["response"].is_null())
    ungraded = pc.if_else(table["correct"].is_null(), "not graded", pa.scalar(None, pa.string()))
    return table.append_column("left_out", pc.if_else(no_text, "no question or response", ungraded))


def answers_digest(answers: pa.Table) -> str:
    """A hash of `repr` of the columns as a dict of lists, which run folders store, made a part at a time."""
    digest = hashlib.sha256()
    for position, name in enumerate(name for name in (*REQUIRED, *OPTIONAL) if name in answers.column_names):
        digest.update(f"{', ' if position else '{'}{name!r}: [".encode())
        for start in range(0, len(answers), ROWS_PER_SHARD):
            values = repr(answers[name].slice(start, ROWS_PER_SHARD).to_pylist())[1:-1]
            digest.update(f"{', ' if start else ''}{values}".encode())
        digest.update(b"]")
    digest.update(b"}")
    return digest.hexdigest()[:16]


def cut_into_shards(answers: pa.Table) -> list[pa.Table]:
    count = min(len(answers), 1 + max(len(answers) // ROWS_PER_SHARD, answers.nbytes // BYTES_PER_SHARD))
    edges = np.linspace(0, len(answers), count + 1, dtype=int)
    return [answers.slice(start, end - start) for start, end in pairwise(edges)]
