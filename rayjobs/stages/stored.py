"""What a rerun finds in its folder, matched with the input row by row."""

from collections.abc import Callable, Collection, Iterator
from enum import IntEnum
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.traces.fingerprints import fingerprints
from calib.traces.schema import Status, with_columns, write_parquet
from rayjobs.stages.store import TraceStore, read_piece, read_pieces

# Each stored row keeps its place in the input, and a digest of all that the input said of it.
STAMPS = PLACE, CONTENT = "calib_row", "calib_fingerprint"
FIX = "Choose another --out, or delete that folder."


class State(IntEnum):
    FAILED = 0
    UNGRADED = 1
    DONE = 2


def stamped(batch: pa.Table, first_row: int) -> pa.Table:
    content = fingerprints(batch, (name for name in batch.column_names if name not in STAMPS))
    return with_columns(batch, **{PLACE: np.arange(len(batch)) + first_row, CONTENT: content})


class StoredRows:
    """A few numbers for each stored row.

    Rows of format 1 have no stamps. They are compared by `carried`, the input's columns that the job
    stores unchanged, and then stamped. With `can_regrade`, a row that lacks only its label is not missing.
    """

    def __init__(self, store: TraceStore, carried: Collection[str], can_regrade: bool) -> None:
        self.store, self.carried, self.can_regrade = store, carried, can_regrade
        self.files = [*store.traces.files(".parquet"), *store.unfinished.files(".parquet")]
        self.compared: list[str] = []
        pieces = read_pieces(self.files, [*store.key, "status", *STAMPS])
        facts = [self._facts(index, piece) for index, piece in enumerate(pieces)]
        self.ends = list(accumulate(piece.shape[1] for piece in facts))
        keys, self.states, self.places, self.contents = np.hstack([np.empty((4, 0), np.int64), *facts])
        # A failed row may be stored beside its remake. The furthest one counts.
        order = np.lexsort((-self.states, keys))
        self.keys, firsts = np.unique(keys[order], return_index=True)
        self.slots = np.asarray(self.keys.searchsorted(keys))
        self.counting = order[firsts]
        self.new_stamps = np.full((len(STAMPS), len(self.keys)), -1)

    def __len__(self) -> int:
        """The rows that are done."""
        return int((self.states == State.DONE).sum())

    def missing(
        self, rows: pa.Table, as_in_format_1: Callable[[pa.Table], pa.Table] = lambda rows: rows
    ) -> pa.Table:
        """Those of these stamped rows that must be made. Refuses one that has changed."""
        if not len(self.keys):
            return rows
        keys = self.store.keys(rows)
        slots = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found, stored = self.keys[slots] == keys, self.counting[slots]
        kept = found & (self.states[stored] != State.FAILED)  # a failed row may have been mended upstream
        contents = rows[CONTENT].to_numpy()
        if (unstamped := self.places[stored] < 0).any():
            contents = np.where(unstamped, fingerprints(as_in_format_1(rows), self.compared), contents)
        if (changed := kept & (contents != self.contents[stored])).any():
            row = rows.slice(changed.argmax(), 1).to_pylist()[0]
            key = ", ".join(f"{name} {row[name]!r}" for name in self.store.key if row.get(name) is not None)
            raise InputError(
                f"The input's row ({key}) has changed since {self.store.folder} was written. {FIX}"
            )
        self.new_stamps[:, slots[found]] = [rows[name].to_numpy()[found] for name in STAMPS]
        return rows.filter(~kept)

    def require_all_matched(self) -> None:
        if extra := (self.new_stamps[0] < 0).sum():
            raise InputError(
                f"{self.store.folder} holds {extra:,} rows that this run lacks; a run can only grow. {FIX}"
            )

    def read(self, *states: State, columns: Collection[str] | None = None) -> Iterator[pa.Table]:
        """The rows in these states, each key once."""
        wanted = np.zeros(len(self.states), bool)
        wanted[self.counting] = np.isin(self.states[self.counting], states)
        for index, span in self._spans():
            if wanted[span].any():
                yield self._restamped(read_piece(self.files[index], columns), span).filter(wanted[span])

    def settle(self) -> None:
        """Set failed rows aside, so that a crash loses none, and bring the others' stamps up to date."""
        for index, span in self._spans():
            file, done = self.files[index], self.states[span] == State.DONE
            is_current = (self.places[span] == self.new_stamps[0, self.slots[span]]).all()
            if file.parent == self.store.unfinished or (done.all() and is_current):
                continue
            piece = self._restamped(read_piece(file), span)
            if not done.all():
                write_parquet(piece.filter(~done), self.store.unfinished / f"failed-{file.name}")
            if done.any():
                write_parquet(piece.filter(done), file)
            else:
                file.delete()

    def _spans(self) -> Iterator[tuple[int, slice]]:
        return enumerate(map(slice, [0, *self.ends[:-1]], self.ends))

    def _restamped(self, piece: pa.Table, span: slice) -> pa.Table:
        return with_columns(piece, **dict(zip(STAMPS, self.new_stamps[:, self.slots[span]], strict=True)))

    def _facts(self, index: int, piece: pa.Table) -> np.ndarray:
        """[key, state, place, content] for each row."""
        file = self.files[index]

        def has(status: Status) -> np.ndarray:
            return pc.equal(piece["status"], status.value).fill_null(False).to_numpy()

        states = np.full(len(piece), State.DONE)
        states[has(Status.GRADER_ERROR) | (file.parent == self.store.unfinished)] = (
            State.UNGRADED if self.can_regrade else State.FAILED
        )
        states[has(Status.ENGINE_ERROR)] = State.FAILED
        if CONTENT in piece.column_names:
            return np.stack([self.store.keys(piece), states, *(piece[name].to_numpy() for name in STAMPS)])
        carried = read_piece(file, self.carried)
        self.compared = self.compared or carried.column_names
        contents = fingerprints(carried, self.compared)
        return np.stack([self.store.keys(piece), states, np.full(len(piece), -1), contents])
