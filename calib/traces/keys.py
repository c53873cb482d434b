"""A key for every row, and no two rows with the same one."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.traces.cells import BadCell, labels
from calib.traces.files import split_name
from calib.traces.parts import Part
from calib.traces.schema import KEY, with_columns

UNKNOWN_MODEL = "unknown"


def text_id(question: str) -> str:
    """The id of a question that has none: the same for the same text, in any file."""
    return blake2b(" ".join(question.split()).encode(), digest_size=8).hexdigest()


class Keys:
    """Fills in and checks keys, batch after batch. It keeps 64-bit hashes, and never the text."""

    def __init__(self, apart: Sequence[str]) -> None:
        self.apart = apart
        self.counts: dict[int, int] = {}
        self.texts: dict[int, int] = {}
        self.seen: set[int] = set()

    def complete(self, table: pa.Table, part: Part, first_row: int) -> pa.Table:
        """`table` with its key first. Raises BadCell."""
        has_ids = "question_id" in table.column_names
        table = with_columns(
            table,
            model=_column(table, "model").fill_null(UNKNOWN_MODEL),
            dataset=_column(table, "dataset").fill_null(part.dataset),
            question_id=_question_ids(table, split_name(part.location)[0], first_row),
        )
        owners = _hashes(table, [*KEY[:3], *self.apart])
        if "sample" not in table.column_names:
            if has_ids and "question" in table.column_names:
                self._check_texts(table, owners)
            table = with_columns(table, sample=self._number(owners))
        elif (row := pc.index(table["sample"].is_null(), True).as_py()) >= 0:
            raise BadCell(row, "its sample is empty. Fill it in, or pass --column sample= to number all anew")
        self._check_unique(table, owners)
        return table.select([*KEY, *(name for name in table.column_names if name not in KEY)])

    def _number(self, owners: list[int]) -> list[int]:
        samples = []
        for owner in owners:
            samples.append(sample := self.counts.get(owner, 0))
            self.counts[owner] = sample + 1
        return samples

    def _check_texts(self, table: pa.Table, owners: list[int]) -> None:
        """Rows with one id are about to become samples of one question: make sure that they are."""
        pairs = zip(owners, labels(table["question"]).to_pylist(), strict=True)
        for row, (question, text) in enumerate(pairs):
            if text and self.texts.setdefault(question, found := hash(" ".join(text.split()))) != found:
                raise BadCell(
                    row,
                    f"question_id {table['question_id'][row].as_py()!r} stood for another question before. "
                    "Name the column that tells them apart with --column dataset=NAME, "
                    "or pass --column question_id= to go by the text",
                )

    def _check_unique(self, table: pa.Table, owners: list[int]) -> None:
        keys = (np.array(owners, np.int64) + table["sample"].to_numpy()).tolist()
        for row, key in enumerate(keys):
            if key in self.seen:
                shown = ", ".join(f"{name} {table[name][row].as_py()!r}" for name in KEY)
                raise BadCell(
                    row,
                    f"an earlier row has the same key ({shown}). Remove one, name the column that tells "
                    "them apart with --column model=NAME or --column dataset=NAME, "
                    "or pass --column sample= to count both as samples of one question",
                )
            self.seen.add(key)


def _column(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    return labels(table[name]) if name in table.column_names else pa.nulls(table.num_rows, pa.string())


def _hashes(table: pa.Table, names: Sequence[str]) -> list[int]:
    joined = pc.binary_join_element_wise(
        *(_column(table, name) for name in names), "\0", null_handling="replace"
    )
    return list(map(hash, joined.to_pylist()))


def _question_ids(table: pa.Table, stem: str, first_row: int) -> pa.Array | pa.ChunkedArray:
    """As given; else from the question's text; else from the file's name and the row's number."""
    given = _column(table, "question_id")
    if not given.null_count:
        return given
    made = [
        text_id(text) if text else f"{stem}:{row}"
        for row, text in enumerate(_column(table, "question").to_pylist(), first_row + 1)
    ]
    return pc.coalesce(given, pa.array(made, pa.string()))
