"""A run's traces on disk: Parquet pieces, each written whole, in which no key stands twice."""

import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calib.errors import InputError
from calib.storage import Location
from calib.traces.files import concat
from calib.traces.schema import KEY, Status, with_columns, write_parquet

PIECE_BYTES = 64 << 20
RETRIED = (Status.ENGINE_ERROR, Status.GRADER_ERROR)


class TraceStore:
    """Only the driver writes, so a task that Ray ran twice cannot double a row.

    `witness` names the input columns that the job leaves alone; they show whether the input has changed.
    """

    def __init__(
        self, folder: Location, key: Sequence[str] = KEY, witness: Sequence[str] = ("question", "gold")
    ) -> None:
        self.folder, self.key, self.witness = folder, key, witness
        self._unsaved: list[pa.Table] = []
        self._unsaved_bytes = 0
        self._lock = threading.RLock()
        self._piece_name: str | None = None
        self._stored: dict[str, int] = {}
        for piece in self.pieces([*key, *witness]):
            self._stored.update(zip(self._keys(piece), self._witnesses(piece), strict=True))

    def __len__(self) -> int:
        return len(self._stored)

    def pieces(self, columns: Collection[str] | None = None) -> Iterator[pa.Table]:
        for file in (self.folder / "traces").files(".parquet"):
            yield _read(file, columns)

    def read(self, columns: Collection[str] | None = None) -> pa.Table:
        """The stored rows, with those of `columns` that they have."""
        return concat(list(self.pieces(columns)) or [pa.table({})])

    def missing(self, rows: pa.Table) -> pa.Table:
        return rows.filter(pa.array([key not in self._stored for key in self._keys(rows)], pa.bool_()))

    def failures(self) -> Iterator[pa.Table]:
        """Rows that failed in an earlier attempt and have not been made again."""
        for file in (self.folder / "retry").files(".parquet"):
            yield self.missing(_read(file))

    def check(self, batches: Iterable[pa.Table]) -> int:
        """Count the input's rows, and refuse an input that the stored rows did not come from.

        If it passes, rows that failed by chance become missing again.
        """
        known = dict(self._stored)
        for piece in self.failures():
            known.update(zip(self._keys(piece), self._witnesses(piece), strict=True))
        fix = "Choose another --out, or delete that folder."
        seen: set[str] = set()
        for batch in batches:
            for key, witness in zip(self._keys(batch), self._witnesses(batch), strict=True):
                if key in seen:
                    raise InputError(
                        f"The input has two rows with {', '.join(self.key)} = {key}. Pass each once."
                    )
                if known.get(key, witness) != witness:
                    raise InputError(
                        f"The input's row {key} has changed since {self.folder} was written. {fix}"
                    )
                seen.add(key)
        if extra := len(known.keys() - seen):
            raise InputError(
                f"{self.folder} holds {extra:,} rows that this run lacks; a run can only grow. {fix}"
            )
        self._set_aside_failures()
        return len(seen)

    def add(self, rows: pa.Table) -> int:
        """Keep the rows that are new, and return their number."""
        with self._lock:
            rows = self.missing(rows)
            self._stored.update(zip(self._keys(rows), self._witnesses(rows), strict=True))
            if rows.num_rows:
                if "status" not in rows.column_names:
                    rows = with_columns(rows, status=[Status.OK] * len(rows))
                self._unsaved.append(rows)
                self._unsaved_bytes += rows.nbytes
            if self._unsaved_bytes > PIECE_BYTES:
                self.save()
        return rows.num_rows

    def save(self) -> None:
        with self._lock:
            if self._unsaved:
                piece = concat(self._unsaved)
                # Sorted, so that what later jobs see depends as little as it can on who finished first.
                order = [(name, "ascending") for name in self.key if name in piece.column_names]
                # A write may land and still report failure, so the next attempt takes the same name.
                self._piece_name = self._piece_name or f"{len(self):09d}-{uuid.uuid4().hex[:8]}.parquet"
                write_parquet(piece.sort_by(order), self.folder / "traces" / self._piece_name)
                self._unsaved, self._unsaved_bytes, self._piece_name = [], 0, None

    def mark_unfinished(self) -> None:
        (self.folder / "summary.json").delete()  # readers take it to mean that the run is whole

    def forget_failures(self) -> None:
        (self.folder / "retry").delete()

    def _set_aside_failures(self) -> None:
        """They wait in retry/, so that a crash loses none."""
        for file in (self.folder / "traces").files(".parquet"):
            failed = pc.is_in(_read(file, ["status"])["status"], pa.array(RETRIED, pa.string()))
            if pc.any(failed).as_py():
                piece = _read(file)
                write_parquet(piece.filter(failed), self.folder / "retry" / file.name)
                for key in self._keys(piece.filter(failed)):
                    del self._stored[key]
                if pc.all(failed).as_py():
                    file.delete()
                else:
                    write_parquet(piece.filter(pc.invert(failed)), file)

    def _keys(self, rows: pa.Table) -> list[str]:
        return [repr(values) for values in _tuples(rows, self.key)]

    def _witnesses(self, rows: pa.Table) -> list[int]:
        return [hash(repr(values)) for values in _tuples(rows, self.witness)]


def _tuples(rows: pa.Table, names: Sequence[str]) -> Iterable[tuple]:
    columns = [rows[name].to_pylist() if name in rows.column_names else [None] * len(rows) for name in names]
    return zip(*columns, strict=True) if columns else [()] * len(rows)


def _read(file: Location, columns: Collection[str] | None = None) -> pa.Table:
    with file.open() as stream:
        piece = pq.ParquetFile(stream)
        return piece.read([name for name in piece.schema_arrow.names if columns is None or name in columns])
