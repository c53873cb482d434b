"""A key for every row, and no two rows with the same one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.traces.cells import BadCell, labels
from calib.traces.conversations import text_id
from calib.traces.hashes import HashCounts, combined
from calib.traces.parts import Part
from calib.traces.schema import KEY, with_columns

UNKNOWN_MODEL = "unknown"


class Keys:
    """Fills in and checks keys, batch after batch. It keeps 64-bit hashes, and never the text."""

    def __init__(self, apart: Sequence[str], by_question_alone: bool = False) -> None:
        self.apart = apart
        self.texts = ["question"] if by_question_alone else ["question", "messages", "context"]
        self.numbered = HashCounts()  # the question of each row whose sample was counted here
        self.given = HashCounts()  # the key of each other row
        self.ids = HashCounts()
        self.first_texts = HashCounts()  # each of those ids, with the text that it first stood for

    def complete(self, table: pa.Table, part: Part, first_row: int, loose_ids: bool = False) -> pa.Table:
        """`table` with its key first. Raises BadCell.

        `loose_ids` come from a column that was not meant for this, so one may stand for several questions.
        """
        given = _column(table, "question_id")
        asked = table.select([name for name in self.texts if name in table.column_names])
        table = with_columns(
            table,
            model=_column(table, "model").fill_null(UNKNOWN_MODEL),
            dataset=_column(table, "dataset").fill_null(part.dataset),
            question_id=_question_ids(asked, given, part.stem, first_row),
        )
        has_texts = "question" in table.column_names and given.null_count < len(given)
        if has_texts and loose_ids:
            table = self._split_ids(table)
        questions = _hashes(table, [*KEY[:3], *self.apart])
        if "sample" in table.column_names:
            if (row := pc.index(table["sample"].is_null(), True).as_py()) >= 0:
                raise BadCell(
                    row, "its sample is empty. Fill it in, or pass --column sample= to number all anew"
                )
            samples = table["sample"].to_numpy()
            repeats = self.given.add(combined(questions, samples)) | (
                samples < self.numbered.count(questions)
            )
        else:
            if has_texts and not loose_ids:
                self._check_texts(table, questions)
            samples = self.numbered.add(questions)
            repeats = self.given.count(combined(questions, samples))
            table = with_columns(table, sample=samples)
        if repeats.any():
            row = int(repeats.nonzero()[0][0])
            shown = ", ".join(f"{name} {table[name][row].as_py()!r}" for name in KEY)
            raise BadCell(
                row,
                f"an earlier row has the same key ({shown}). Remove one, name the column that tells "
                "them apart with --column model=NAME or --column dataset=NAME, "
                "or pass --column sample= to count both as samples of one question",
            )
        return table.select([*KEY, *(name for name in table.column_names if name not in KEY)])

    def _split_ids(self, table: pa.Table) -> pa.Table:
        """Each further question under an id gets its text's hash after it."""
        is_plain = not {"messages", "context"} & {*table.column_names}
        texts = _column(table, "question") if is_plain else text_ids(table)
        if not (others := self._other_texts(_hashes(table, KEY[1:3]), texts)).any():
            return table
        ids, texts = table["question_id"].combine_chunks(), text_ids(table)
        return with_columns(
            table, question_id=pc.if_else(others, pc.binary_join_element_wise(ids, texts, "#"), ids)
        )

    def _check_texts(self, table: pa.Table, questions: np.ndarray) -> None:
        """Rows with one id are about to become samples of one question: make sure that they are."""
        texts = _column(table, "question")
        if (others := self._other_texts(questions, texts)).any():
            row = int(others.argmax())
            raise BadCell(
                row,
                f"question_id {table['question_id'][row].as_py()!r} stood for another question before. "
                "Name the column that tells them apart with --column dataset=NAME, "
                "or pass --column question_id= to go by the text",
            )

    def _other_texts(self, ids: np.ndarray, texts: pa.Array) -> np.ndarray:
        """Which rows have a text, and not the one that their id first had."""
        others = texts.is_valid().to_numpy(zero_copy_only=False)
        spaced = pc.binary_join(pc.utf8_split_whitespace(texts), " ")
        ids, pairs = ids[others], combined(ids, _text_hashes(spaced))[others]
        distinct, firsts = np.unique(ids, return_index=True)
        new = self.ids.count(distinct) == 0
        self.ids.add(distinct[new])
        self.first_texts.add(pairs[firsts[new]])
        others[others.copy()] = self.first_texts.count(pairs) == 0
        return others


def text_ids(table: pa.Table) -> pa.Array:
    """From all that a row asks; null where it has no question."""
    questions = _column(table, "question")
    more = [name for name in ("messages", "context") if name in table.column_names]
    if not more:
        encoded = questions.dictionary_encode()
        return pa.array(map(text_id, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
    rows = zip(questions.to_pylist(), table.select(more).to_pylist(), strict=True)
    return pa.array([question and text_id(question, **rest) for question, rest in rows], pa.string())


def _column(table: pa.Table, name: str) -> pa.Array:
    found = name in table.column_names
    return labels(table[name].combine_chunks()) if found else pa.nulls(table.num_rows, pa.string())


def _text_hashes(texts: pa.Array) -> np.ndarray:
    if texts.null_count == len(texts):
        return np.full(len(texts), hash(""))
    encoded = texts.fill_null("").dictionary_encode()
    return np.fromiter(map(hash, encoded.dictionary.to_pylist()), np.int64)[encoded.indices.to_numpy()]


def _hashes(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    """The key's own columns are labels already."""
    columns = (table[name].combine_chunks() if name in KEY else _column(table, name) for name in names)
    return combined(*map(_text_hashes, columns))


def _question_ids(table: pa.Table, given: pa.Array, stem: str, first_row: int) -> pa.Array:
    """As given; else from the question's text; else from the file's name and the row's number."""
    if not given.null_count:
        return given
    rows = pa.array(np.arange(table.num_rows) + first_row + 1).cast(pa.string())
    return pc.coalesce(given, text_ids(table), pc.binary_join_element_wise(stem, rows, ":"))
