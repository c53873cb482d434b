"""The columns of a table that a policy reads, as numbers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calib.errors import InputError
from calib.metrics.calibration import Floats, Ints
from calib.traces.cells import BadCell, numbers
from calib.traces.scorers import POLICY

# Where a policy has written `confidence`, the one that it was given.
RAW_CONFIDENCE = "confidence_raw"
BATCH_ROWS = 2048


def read_signal(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """As float64, or as lists of float32. All null if the table lacks it."""
    column = _column(rows, name)
    if name == "confidence" and POLICY in rows.column_names:
        # A policy's own output is no signal.
        given = _column(rows, RAW_CONFIDENCE).cast(pa.float64())
        column = pc.if_else(rows[POLICY].is_valid(), given, column.cast(pa.float64()))
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column))])
    try:
        if is_vector(column):
            return column.cast(pa.list_(pa.float32()))
        return pa.chunked_array([numbers(column.combine_chunks())])
    except (BadCell, pa.ArrowException) as error:
        raise InputError(f"The signal {name!r} must hold numbers, or lists of them: {error}.") from None


def is_vector(column: pa.ChunkedArray) -> bool:
    return pa.types.is_nested(column.type)


def scalars(column: pa.ChunkedArray) -> Floats:
    """NaN where the value is missing or infinite."""
    values = column.cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def vector_sizes(column: pa.ChunkedArray) -> list[int]:
    return sorted(filter(None, pc.list_value_length(column).unique().to_pylist()))


def vectors(column: pa.ChunkedArray) -> Iterator[tuple[Ints, NDArray[np.float32]]]:
    """Batches of row numbers and their vectors, all of one size. Empty and non-finite ones are skipped."""
    for start in range(0, len(column), BATCH_ROWS):
        batch = column.slice(start, BATCH_ROWS)
        filled = np.flatnonzero(pc.list_value_length(batch).fill_null(0).to_numpy())
        if filled.size:
            matrix = pc.list_flatten(batch).to_numpy().reshape(filled.size, -1)
            finite = np.isfinite(matrix).all(1)
            yield start + filled[finite], matrix if finite.all() else matrix[finite]


def is_present(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    if not is_vector(column):
        return ~np.isnan(scalars(column))
    present = np.zeros(len(column), bool)
    for rows, _ in vectors(column):
        present[rows] = True
    return present


def _column(rows: pa.Table, name: str) -> pa.ChunkedArray:
    return rows[name] if name in rows.column_names else pa.chunked_array([pa.nulls(len(rows))])
