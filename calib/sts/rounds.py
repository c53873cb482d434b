"""The rounds that a speculative answer keeps in its row of the traces, and what they add up to."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.sts.records import Records

ROUNDS = pa.list_(
    pa.struct(
        {
            "draft": pa.list_(pa.int32()),
            "logits": pa.list_(pa.float32()),
            "accepted": pa.int32(),
            "gained": pa.int32(),
        }
    )
)
# A column of its own, one list a round, so that `rounds` has one type in the pieces of every release.
TOP_LOG_ODDS = pa.list_(pa.list_(pa.float32()))


@dataclass
class Acceptance:
    """Over all rounds, those whose block was cut to nothing included."""

    rounds: int
    acceptance_length: float | None  # tokens gained a round
    draft_tokens_per_proposal: float | None
    verify_rate: float | None  # tokens gained for each token verified, the anchor included


def acceptance_of(traces: pa.Table) -> Acceptance:
    if not (count := len(_field(traces, "gained"))):
        return Acceptance(0, None, None, None)
    gained = pc.sum(_field(traces, "gained")).as_py()
    drafted = len(pc.list_flatten(_field(traces, "draft")))
    return Acceptance(count, gained / count, drafted / count, gained / (drafted + count))


def records_of(traces: pa.Table) -> Records:
    """One record for each round that is not empty, in the order of the rows."""
    by_round = _field(traces, "logits")
    logits, tops = pc.list_flatten(by_round).to_numpy(), np.empty(0)
    if "top_log_odds" in traces.column_names:
        tops = pc.list_flatten(traces["top_log_odds"], recursive=True).to_numpy()
    return Records.from_flat(
        logits,
        pc.list_value_length(by_round).to_numpy(),
        _field(traces, "accepted").to_numpy(),
        tops if tops.size == logits.size else None,
    )


def _field(traces: pa.Table, name: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.list_flatten(traces["rounds"]), name)
