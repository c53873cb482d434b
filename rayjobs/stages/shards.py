"""The missing rows of one attempt at a run, staged in its folder, and the shards that workers take."""

import math
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from calib.errors import JobError
from calib.storage import Location
from calib.traces.files import concat
from calib.traces.schema import Status, with_columns, write_parquet
from rayjobs.stages.store import TraceStore
from rayjobs.stages.stored import PLACE

FILE_ROWS, FILE_BYTES = 1 << 17, 32 << 20
BLOCK_ROWS, BLOCK_BYTES = 1024, 1 << 20  # the least that can be read of a file


class Shard(NamedTuple):
    """Neighbouring rows of a staged file."""

    file: int
    start: int
    rows: int


@dataclass(frozen=True)
class Attempt:
    """One driver's work on a run. Its workers can write only while it is the latest."""

    store: TraceStore
    name: str

    @classmethod
    def begin(cls, store: TraceStore) -> "Attempt":
        _end_attempts(store)
        attempt = cls(store, uuid.uuid4().hex[:8])
        attempt._permit.write_bytes(b"")
        return attempt

    def stage(self, batches: Iterable[pa.Table], first_file: int = 0) -> list[Shard]:
        """Write the rows where every node can read them. Returns each file as one shard."""
        files = []
        for number, rows in enumerate(_joined(batches), first_file):
            block = max(1, min(BLOCK_ROWS, len(rows) * BLOCK_BYTES // max(1, rows.nbytes)))
            content, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
            schema = rows.schema.with_metadata({"block": str(block)})
            with pa.ipc.new_file(content, schema, options=options) as writer:
                writer.write_table(rows.combine_chunks(), block)
            (self._folder / f"{number}.arrow").write_bytes(content.getvalue())
            files.append(Shard(number, 0, len(rows)))
        return files

    def read(self, shard: Shard) -> pa.Table:
        self._check_latest()
        with (self._folder / f"{shard.file}.arrow").open() as stream:
            file = pa.ipc.open_file(stream)
            block = int(file.schema.metadata[b"block"])
            blocks = range(shard.start // block, math.ceil((shard.start + shard.rows) / block))
            rows = pa.Table.from_batches(map(file.get_batch, blocks))
        return rows.slice(shard.start % block, shard.rows).replace_schema_metadata()

    def piece(self, shard: Shard, *, finished: bool) -> Location:
        """Named by what it covers, so that a task which runs twice replaces it and cannot add a second."""
        folder = self.store.traces if finished else self.store.unfinished
        return folder / f"part-{shard.file:05d}-{shard.start:06d}-{self.name}.parquet"

    def save(self, rows: pa.Table, piece: Location) -> None:
        """A new driver removes the permit and then the drafts, so nothing lands after it has looked."""
        if "status" not in rows.column_names:
            rows = with_columns(rows, status=pa.repeat(Status.OK.value, len(rows)))
        order = [(name, "ascending") for name in (PLACE, "sample") if name in rows.column_names]
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        write_parquet(rows.sort_by(order), draft)
        self._check_latest()
        if _rows_in(piece) < len(rows):  # else another run of the same task is ahead
            draft.move_to(piece)
        else:
            draft.delete()

    def end(self) -> None:
        self._check_latest()
        _end_attempts(self.store)

    def _check_latest(self) -> None:
        if not self._permit.exists():
            raise JobError(f"Another job has taken over {self.store.folder}.")

    @property
    def _folder(self) -> Location:
        return self.store.folder / "shards" / self.name

    @property
    def _permit(self) -> Location:
        return self.store.folder / "shards" / f"{self.name}.permit"


def _end_attempts(store: TraceStore) -> None:
    for permit in (store.folder / "shards").files(".permit"):
        permit.delete()
    (store.folder / "shards").delete()


def _rows_in(piece: Location) -> int:
    if not piece.exists():
        return 0
    with piece.open() as stream:
        return pq.read_metadata(stream).num_rows


def _joined(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = size = 0
    for batch in filter(len, batches):
        held.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= FILE_ROWS or size >= FILE_BYTES:
            yield concat(held)
            held, rows, size = [], 0, 0
    if held:
        yield concat(held)
