"""What was served, as a run's traces, to which verdicts are added later."""

import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calib.errors import JobError
from calib.policy.model import Policy
from calib.sampling.rows import TOKEN_DETAILS
from calib.serving.calls import Feedback, Json
from calib.storage import Location
from calib.traces.files import concat
from calib.traces.schema import SCHEMA, SIGNAL_PREFIX, with_columns, write_parquet

PIECE_BYTES = 2 << 20  # a piece is written again with each save and each verdict, so it stays small
MOST_UNSAVED = 20_000


def reply_id() -> str:
    """Ids sort by time, so that a piece's least and greatest tell whether it may hold one."""
    return f"chatcmpl-{time.time_ns() // 1_000_000:012x}{uuid.uuid4().hex[-16:]}"


def served_row(
    row: pa.Table, policy: Policy, result: Json, outside: list[str], instead: str | None, when: datetime
) -> pa.Table:
    """It is about the model's first answer. The caller got the text `instead`, if there is one."""
    if outside or result["confidence"] is None:  # `evaluate` and `fit` must not take it for a calibrated one
        uncovered = [
            name for name in row.column_names if name.startswith((SIGNAL_PREFIX, "confidence", TOKEN_DETAILS))
        ]
        row = policy.scorer.attribute(with_columns(row.drop_columns(uncovered), confidence=[None]))
    return with_columns(
        row,
        time=[when],
        decision=[result["decision"]],
        answered_by=pa.array([result["answered_by"]], pa.string()),
        samples_drawn=[result["samples"]],
        outside=pa.array([outside], pa.list_(pa.string())),
        served_confidence=pa.array([result["confidence"]], pa.float64()),
        served_response=pa.array([instead], pa.string()),
        correct=[None],
    )


@dataclass
class _Piece:
    file: Location
    first_id: str = "~"
    last_id: str = ""
    rows: pa.Table | None = field(default=None, repr=False)  # while it still grows

    def read(self, columns: list[str] | None = None) -> pa.Table:
        with self.file.open() as stream:
            return pq.ParquetFile(stream).read(columns)

    def cover(self, rows: pa.Table) -> None:
        self.first_id, self.last_id = pc.min_max(rows["question_id"]).as_py().values()


class ServedTraces:
    """Safe to call from many threads. Adding a row never waits for storage."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._pieces = [_Piece(file) for file in (folder / "traces").files(".parquet")]
        for piece in self._pieces:
            piece.cover(piece.read(["question_id"]))
        self._unsaved: list[pa.Table] = []
        self._writing = threading.RLock()

    def add(self, rows: pa.Table) -> None:
        if sum(map(len, self._unsaved)) >= MOST_UNSAVED:
            raise JobError(f"{MOST_UNSAVED:,} answers wait to be written to {self.folder}.")
        self._unsaved.append(rows)

    def save(self) -> None:
        """If it fails, the rows wait for the next call."""
        with self._writing:
            if not (new := self._unsaved[:]):
                return
            piece = self._pieces[-1] if self._pieces else None
            if piece is None or piece.rows is None:
                piece = _Piece(self.folder / f"traces/part-{reply_id().partition('-')[2]}.parquet")
            rows = concat(new if piece.rows is None else [piece.rows, *new]).combine_chunks()
            write_parquet(rows, piece.file)
            del self._unsaved[: len(new)]
            if piece.rows is None:
                self._pieces.append(piece)
            piece.cover(rows)
            piece.rows = rows if rows.nbytes < PIECE_BYTES else None
            if not (summary := self.folder / "summary.json").exists():  # other jobs read only a run with one
                summary.write_json({"job": "serve"})

    def attach(self, feedback: Feedback) -> bool:
        """Store the verdicts at once. False if no reply has the id."""
        with self._writing:
            self.save()
            for piece in self._pieces:
                if piece.first_id <= feedback.id <= piece.last_id:
                    rows = piece.read() if piece.rows is None else piece.rows
                    if (index := pc.index(rows["question_id"], feedback.id).as_py()) >= 0:
                        rows = _with_feedback(rows, index, feedback)
                        write_parquet(rows, piece.file)
                        piece.rows = None if piece.rows is None else rows
                        return True
        return False


def _with_feedback(rows: pa.Table, index: int, feedback: Feedback) -> pa.Table:
    """`correct` is always about `response`: a verdict on another text must never label it."""
    was_withheld = rows["served_response"][index].is_valid
    given = {
        "correct": feedback.withheld_correct if was_withheld else feedback.correct,
        "served_correct": feedback.correct,
        "gold": [feedback.gold] if isinstance(feedback.gold, str) else feedback.gold,
    }
    for name, value in given.items():
        if value is not None:
            values = rows[name].to_pylist() if name in rows.column_names else [None] * len(rows)
            values[index] = value
            kind = SCHEMA.field(name.removeprefix("served_")).type
            rows = with_columns(rows, **{name: pa.array(values, kind)})
    return rows
