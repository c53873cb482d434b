"""Traces split into the groups that are evaluated apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.traces.cells import READOUTS, labels
from calib.traces.files import concat
from calib.traces.keys import UNKNOWN_MODEL
from calib.traces.schema import KEY, with_columns

MAX_GROUPS = 500
MISTAKES_SHOWN = 10

TEXT_COLUMNS = ("question", "response", "answer", "gold")
MEASURED_COLUMNS = ("confidence", "correct", "level_mass", *READOUTS.values())
LABEL_COLUMNS = ("scorer", "status", "adapter", "answered_by")
COLUMNS = (*MEASURED_COLUMNS, *LABEL_COLUMNS, *TEXT_COLUMNS)


@dataclass
class Group:
    name: str
    keys: dict[str, str | None]  # the grouping columns, the scorer last
    rows: pa.Table  # with `question_index`, and `answer_index`, which scorers of one answer share

    @property
    def family(self) -> tuple[str | None, ...]:
        """Groups of one family differ in their scorer alone."""
        return tuple(self.keys.values())[:-1]

    def usable(self, column: str = "confidence") -> pa.Table:
        """The verdicts and this confidence, as `confidence`, of the rows that have both."""
        rows = self.rows.select([column, "correct", "question_index", "answer_index"])
        return rows.rename_columns({column: "confidence"}).drop_null()


def split_groups(
    batches: Iterable[pa.Table], group_by: Sequence[str] = ()
) -> tuple[list[Group], list[dict[str, Any]]]:
    """The groups in order of appearance, and the most confident wrong answers.

    Text is dropped batch by batch, so memory does not depend on the length of the responses.
    """
    by = [name for name in group_by or KEY[:2] if name != "scorer"] + ["scorer"]
    light, mistakes = [], []
    for batch in batches:
        absent = pa.nulls(batch.num_rows, pa.string())
        named = {name: labels(batch[name]) if name in batch.column_names else absent for name in by}
        keys = {f"key_{i}": column for i, column in enumerate(named.values())}
        batch = with_columns(batch, **keys)
        mistakes.append(_most_confident_wrong(batch))
        kept = [*KEY, *MEASURED_COLUMNS, *LABEL_COLUMNS, *keys]
        light.append(_compact(batch.select([name for name in kept if name in batch.column_names])))
    table = concat(light).unify_dictionaries()
    questions = _ranks(table, ["dataset", "question_id"])
    answers = _ranks(with_columns(table, question_id=questions), ["question_id", "model", "sample"])
    table = with_columns(table.drop_columns("question_id"), question_index=questions, answer_index=answers)

    numbered = table.select(list(keys)).append_column("row", pa.array(np.arange(table.num_rows)))
    members = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list"), ("row", "min")])
    if members.num_rows > MAX_GROUPS:
        raise InputError(
            f"Grouping by {', '.join(group_by or by)} makes {members.num_rows:,} groups, and the limit is "
            f"{MAX_GROUPS}. Pass --group-by with a column that has fewer values, such as a month for a time."
        )
    members = members.sort_by("row_min")
    values = [tuple(row.values()) for row in members.select(list(keys)).to_pylist()]
    names = dict(zip(values, _names(values, group_by), strict=True))
    groups = [
        Group(name, dict(zip(by, key, strict=True)), table.take(rows.values))
        for (key, name), rows in zip(names.items(), members["row_list"], strict=True)
    ]
    worst = _most_confident_wrong(concat(mistakes)).to_pylist()
    return groups, [{**row, "group": names[tuple(row[key] for key in keys)]} for row in worst]


def _compact(table: pa.Table) -> pa.Table:
    """Store each repeated name once."""
    repeated = [name for name in table.column_names if name not in (*KEY[2:], *MEASURED_COLUMNS)]
    return with_columns(table, **{name: labels(table[name]).dictionary_encode() for name in repeated})


def _ranks(table: pa.Table, names: Sequence[str]) -> pa.Array:
    """A number for each distinct combination. Sorted, so results do not depend on the rows' order."""
    ranks = np.zeros(table.num_rows, np.int64)
    for name in names:
        column = table[name].combine_chunks().dictionary_encode()
        order = pc.rank(column.dictionary).take(column.indices).to_numpy().astype(np.int64)
        ranks = ranks * (len(column.dictionary) + 1) + order
    return pa.array(np.unique(ranks, return_inverse=True)[1])


def _most_confident_wrong(table: pa.Table) -> pa.Table:
    wrong = pc.indices_nonzero(pc.and_(pc.invert(table["correct"]), table["confidence"].is_valid()))
    order = pc.array_sort_indices(table["confidence"].take(wrong), order="descending")
    return table.take(wrong.take(order[:MISTAKES_SHOWN]))


def _names(keys: list[tuple[str | None, ...]], group_by: Sequence[str]) -> list[str]:
    """With --group-by, the scorer is named only where it splits a value: scorers are never pooled."""
    scorers = Counter(key[:-1] for key in keys)
    names = []
    for *family, scorer in keys:
        parts = [value or "(empty)" for value in family]
        if not group_by and parts[0] == UNKNOWN_MODEL:
            del parts[0]
        if scorers[tuple(family)] > 1 or "scorer" in group_by or (scorer and not group_by):
            parts.append(scorer or "(no scorer)")
        names.append(" / ".join(parts))
    return names
