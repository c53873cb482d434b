"""Graded answers as training and validation rows of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.metrics.calibration import headline
from calib.models.chat import REFUSALS, Chat
from calib.models.layout import shared_length
from calib.models.thoughts import is_answered
from calib.questions.query import Query
from calib.verbal.elicitation import Elicitation
from calib.verbal.plan import MAX_LENGTH, VALIDATION_SHARE
from calib.verbal.rows import TrainingRow, encode_row, hold_out

ENCODED = pa.schema(
    {
        "question_number": pa.uint64(),
        "correct": pa.bool_(),
        "left_out": pa.string(),
        "tokens": pa.large_list(pa.int32()),
        "response_tokens": pa.int32(),
    }
)


class TrainingRows(Sequence[TrainingRow]):
    """Rows that stay in Arrow until they are used, since lists of Python ints take nine times the memory."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return TrainingRow(
            *(self.table[name][index].as_py() for name in ("tokens", "response_tokens", "correct"))
        )

    def spread(self, count: int) -> list[TrainingRow]:
        """At most `count` rows, from all through the table."""
        return self[:: -(-len(self) // count)]

    def unshared_tokens(self) -> float:
        """A row's mean length beyond the prompt that all begin with."""
        first, *others = (row.tokens for row in self.spread(64))
        shared = min((shared_length(first, other) for other in others), default=0)
        return pc.mean(pc.list_value_length(self.table["tokens"])).as_py() - shared


@dataclass
class TrainingData:
    training: TrainingRows
    validation: TrainingRows
    left_out: dict[str, int]  # by reason

    def counts(self) -> dict[str, Any]:
        return {
            "rows": len(self.training),
            "validation_rows": len(self.validation),
            "left_out": self.left_out,
        }


def encode_answers(
    answers: pa.Table, chat: Chat, elicitation: Elicitation, max_length: int = MAX_LENGTH
) -> pa.Table:
    """A table of `read_answers` as tokens."""
    rows = answers.to_pylist()
    for row in rows:
        if not row["left_out"]:
            row |= _encode(row, chat, elicitation, max_length)
    return pa.Table.from_pylist(rows, ENCODED)


def _encode(row: dict[str, Any], chat: Chat, elicitation: Elicitation, max_length: int) -> dict[str, Any]:
    if not is_answered(row["response"]):
        return {"left_out": "no final answer"}
    try:
        encoded = encode_row(chat, elicitation, Query.of(row), row["response"], row["correct"])
    except REFUSALS:
        return {"left_out": "refused by the chat template"}
    if len(encoded.tokens) > max_length:  # cutting it would change what was graded
        return {"left_out": f"longer than {max_length:,} tokens"}
    return vars(encoded)


def split_answers(table: pa.Table, validation: float = VALIDATION_SHARE, seed: int = 0) -> TrainingData:
    """Split by question. Answers that are not yet encoded can be split too, to be counted."""
    left_out = count_left_out(table)
    table = table.select([name for name in ENCODED.names if name in table.column_names])
    if not len(table := table.filter(table["left_out"].is_null())):
        counts = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        raise InputError(f"No row can be trained on ({counts}). Run `calib grade`, or raise --max-length.")
    held = np.array(hold_out(table["question_number"].to_pylist(), validation, seed))
    training = table.filter(~held)
    if len(verdicts := training["correct"].unique().to_pylist()) == 1:
        raise InputError(
            f"All {len(training):,} training answers are {'right' if verdicts[0] else 'wrong'}, so "
            "there is nothing to tell apart. Check the grader, or use questions of mixed difficulty."
        )
    return TrainingData(TrainingRows(training), TrainingRows(table.filter(held)), left_out)


def count_left_out(table: pa.Table) -> dict[str, int]:
    return {
        each["values"]: each["counts"] for each in pc.value_counts(table["left_out"].drop_null()).to_pylist()
    }


def measure(rows: Sequence[TrainingRow], columns: dict[str, np.ndarray]) -> dict[str, float | None]:
    """The metrics of both readouts, named like `mean_ece`, and the probability left on the level tokens."""
    correct = [row.correct for row in rows]
    metrics = {
        f"{readout}_{name}": value
        for readout in ("mean", "stated")
        for name, value in headline(columns[f"confidence_{readout}"], correct).items()
        if name != "accuracy"
    }
    return {**metrics, "level_mass": float(columns["level_mass"].mean())}


def held_out_scores(epoch: dict[str, Any], readout: str) -> dict[str, Any]:
    """Of an epoch's `measure`, what trials are compared on."""
    return {
        "epoch": epoch["epoch"],
        **{name: epoch[f"{readout}_{name}"] for name in ("brier", "ece", "auroc")},
    }
