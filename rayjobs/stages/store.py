"""A run's traces on disk: Parquet pieces, each written whole, in which no key stands twice."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from calib.storage import Location
from calib.traces.files import concat
from calib.traces.fingerprints import fingerprints
from calib.traces.schema import KEY

PIECES_AT_ONCE = 16  # a bucket is slow to answer, not to send


@dataclass(frozen=True)
class TraceStore:
    folder: Location
    key: Sequence[str] = KEY

    @property
    def traces(self) -> Location:
        return self.folder / "traces"

    @property
    def unfinished(self) -> Location:
        """Rows that are paid for but not done: those that failed by chance, or wait for their grader."""
        return self.folder / "retry"

    def pieces(self, columns: Collection[str] | None = None) -> Iterator[pa.Table]:
        """The traces, with those of `columns` that they have."""
        return read_pieces(self.traces.files(".parquet"), columns)

    def read(self, columns: Collection[str] | None = None) -> pa.Table:
        return concat(list(self.pieces(columns)) or [pa.table({})])

    def keys(self, rows: pa.Table) -> np.ndarray:
        return fingerprints(rows, self.key)

    def without(self, rows: pa.Table, done: pa.Table) -> pa.Table:
        return rows.filter(~np.isin(self.keys(rows), self.keys(done)))


def read_piece(file: Location, columns: Collection[str] | None = None) -> pa.Table:
    with file.open() as stream:
        piece = pq.ParquetFile(stream)
        return piece.read([name for name in piece.schema_arrow.names if columns is None or name in columns])


def read_pieces(files: Sequence[Location], columns: Collection[str] | None = None) -> Iterator[pa.Table]:
    with ThreadPoolExecutor(PIECES_AT_ONCE) as threads:
        for start in range(0, len(files), PIECES_AT_ONCE):
            yield from threads.map(
                partial(read_piece, columns=columns), files[start : start + PIECES_AT_ONCE]
            )
