"""A batch of traces as a small table: what identifies and marks each one, and its features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from calib.traces.schema import KEY, SCHEMA
from calib.traces.scorers import SCORER_KEY
from calib.voting.features import WINDOW, Features, trace_features

KEPT = (
    *SCORER_KEY,
    "question",
    "gold",
    "answer",
    "correct",
    "confidence",
    "num_tokens",
    "finish_reason",
    "status",
)
COLUMNS = (*KEPT, "token_confidence")
TYPES = {name: SCHEMA.field(name).type if name in SCHEMA.names else pa.string() for name in (*KEY, *KEPT)}
BATCH_TOKENS = 1 << 18  # the running total of this many stays in the processor's cache


def reduce_traces(traces: pa.Table, positions: Sequence[float], window: int = WINDOW) -> pa.Table:
    """Always the same columns, so that batches stack. The features are one struct, null without tokens."""
    columns = {
        name: traces[name].cast(kind) if name in traces.column_names else pa.nulls(len(traces), kind)
        for name, kind in TYPES.items()
    }
    columns["question"] = columns["question"].dictionary_encode()  # a long text, the same in every sample
    if "token_confidence" in traces.column_names and traces["token_confidence"].null_count < len(traces):
        pieces = [
            _pack(trace_features(piece, positions, window))
            for chunk in traces["token_confidence"].chunks
            for piece in _pieces(chunk)
        ]
        return pa.table(columns | {"features": pa.concat_arrays(pieces)})
    return pa.table(columns | {"features": pa.nulls(len(traces))})


def unpack(packed: pa.ChunkedArray) -> Features:
    """The `features` column as arrays; none if no trace has confidences."""
    if packed.null_count == len(packed):
        return {}
    features = {}
    for field, column in zip(packed.type, packed.combine_chunks().flatten(), strict=True):
        if pa.types.is_fixed_size_list(field.type):
            values = np.full(
                (len(column), field.type.list_size), np.nan, field.type.value_type.to_pandas_dtype()
            )
            present = column.is_valid().to_numpy(zero_copy_only=False)
            values[present] = column.flatten().to_numpy().reshape(-1, field.type.list_size)
        else:
            values = column.to_numpy(zero_copy_only=False)
        features[field.name] = values
    features["length"] = np.nan_to_num(features["length"]).astype(np.int64)
    return features if features["length"].any() else {}


def _pieces(confidences: pa.ListArray) -> list[pa.Array]:
    batch = confidences.offsets.to_numpy()[:-1] // BATCH_TOKENS
    firsts = np.flatnonzero(np.diff(batch, prepend=-1))
    return [
        confidences[first:last] for first, last in zip(firsts, [*firsts[1:], len(confidences)], strict=False)
    ]


def _pack(features: Features) -> pa.StructArray:
    arrays = [
        pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim == 2 else values
        for values in features.values()
    ]
    return pa.StructArray.from_arrays(arrays, list(features))
