"""Traces split into the groups that are evaluated apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.metrics.calibration import Ints
from calib.metrics.periods import Period, periods_of, split_unit
from calib.traces.cells import READOUTS, labels
from calib.traces.files import concat
from calib.traces.keys import UNKNOWN_MODEL
from calib.traces.schema import KEY, with_columns
from calib.traces.scorers import SCORER_KEY, WORDING, name_scorers

MAX_GROUPS = 500
MISTAKES_SHOWN = 10

TEXT_COLUMNS = ("question", "response", "answer", "gold")
MEASURED_COLUMNS = ("confidence", "correct", "level_mass", *READOUTS.values())
LABEL_COLUMNS = (*SCORER_KEY, WORDING, "status", "answered_by")
COLUMNS = (*MEASURED_COLUMNS, *LABEL_COLUMNS, *TEXT_COLUMNS)


@dataclass
class Group:
    name: str
    keys: dict[str, str | None]  # the grouping columns, the scorer last
    rows: pa.Table  # with `question_index`, and `answer_index`, which scorers of one answer share
    period: Period | None = None  # if one of the keys is a time
    apart_from_period: tuple[str | None, ...] = ()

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
    """The groups in order of time or else of appearance, and the most confident wrong answers.

    Text is dropped batch by batch, so memory does not depend on the length of the responses.
    """
    units = dict(map(split_unit, group_by or KEY[:2]))
    by = [name for name in units if name != "scorer"] + ["scorer"]
    keys = [f"key_{i}" for i in range(len(by))]
    table, mistakes = _gather(batches, dict(zip(keys[:-1], by, strict=False)))
    time, periods = None, {}
    for key, name in zip(keys, by[:-1] if group_by else (), strict=False):
        column = table[key].combine_chunks()
        if found := periods_of(column.dictionary.to_pylist(), name, units[name]):
            table = with_columns(table, **{key: pa.array(p.label for p in found).take(column.indices)})
            time, periods = keys.index(key), {period.label: period for period in found}

    members = table.select([*keys, "row"]).group_by(keys, use_threads=False)
    members = members.aggregate([("row", "list"), ("row", "min")]).sort_by("row_min")
    if members.num_rows > MAX_GROUPS:
        raise InputError(
            f"Grouping by {', '.join(group_by or by)} makes {members.num_rows:,} groups, and the limit is "
            f"{MAX_GROUPS}. Pass --group-by with a column that has fewer values, or a time as COLUMN:week or "
            "COLUMN:month."
        )
    values = [tuple(row.values()) for row in members.select(keys).to_pylist()]
    names = dict(zip(values, _names(values, group_by), strict=True))
    groups = []
    for (value, name), rows in zip(names.items(), members["row_list"], strict=True):
        period = None if time is None else periods.get(value[time])
        others = tuple(part for i, part in enumerate(value) if i != time)
        groups.append(Group(name, dict(zip(by, value, strict=True)), table.take(rows.values), period, others))
    groups.sort(key=lambda group: (group.period is None, group.period or ()))
    owners = table.select(keys).take(mistakes["row"]).to_pylist()
    worst = zip(mistakes.to_pylist(), owners, strict=True)
    return groups, [{**row, "group": names[tuple(owner.values())]} for row, owner in worst]


def _gather(batches: Iterable[pa.Table], keys: dict[str, str]) -> tuple[pa.Table, pa.Table]:
    """The rows without their text, with a column for each key and last the scorer; and the mistakes."""
    light, mistakes, done = [], [], 0
    for batch in batches:
        absent = pa.nulls(batch.num_rows, pa.string())
        copied = {**keys, "scorer": "scorer"}
        named = {key: batch[name] if name in batch.column_names else absent for key, name in copied.items()}
        batch = with_columns(batch, **named, row=np.arange(done, done + batch.num_rows))
        done += batch.num_rows
        mistakes.append(_most_confident_wrong(batch))
        kept = [*KEY, *MEASURED_COLUMNS, *LABEL_COLUMNS, *keys, "row"]
        light.append(_compact(batch.select([name for name in kept if name in batch.column_names])))
    table = name_scorers(concat(light).unify_dictionaries())
    questions = ranks(table, ["dataset", "question_id"])
    answers = ranks(with_columns(table, question_id=pa.array(questions)), ["question_id", "model", "sample"])
    added = {"question_index": questions, "answer_index": answers, f"key_{len(keys)}": table["scorer"]}
    return with_columns(table.drop_columns("question_id"), **added), _most_confident_wrong(concat(mistakes))


def _compact(table: pa.Table) -> pa.Table:
    """Store each repeated name once."""
    repeated = [name for name in table.column_names if name not in (*KEY[2:], *MEASURED_COLUMNS, "row")]
    return with_columns(table, **{name: labels(table[name]).dictionary_encode() for name in repeated})


def ranks(table: pa.Table, names: Sequence[str]) -> Ints:
    """A number for each distinct combination. Sorted, so results do not depend on the rows' order."""
    combined = np.zeros(table.num_rows, np.int64)
    for name in names:
        column = table[name].combine_chunks().dictionary_encode()
        order = pc.rank(column.dictionary).take(column.indices).to_numpy().astype(np.int64)
        combined = combined * (len(column.dictionary) + 1) + order
    return np.unique(combined, return_inverse=True)[1]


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
