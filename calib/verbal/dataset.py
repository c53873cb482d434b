"""A table of graded answers as training and validation rows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calib.errors import InputError
from calib.metrics.calibration import headline
from calib.models.chat import Chat
from calib.verbal.elicitation import Elicitation
from calib.verbal.plan import MAX_LENGTH, VALIDATION_SHARE
from calib.verbal.rows import TrainingRow, encode_row, hold_out

COLUMNS = ("question", "response", "correct")


@dataclass
class TrainingData:
    training: list[TrainingRow]
    validation: list[TrainingRow]
    left_out: dict[str, int]  # by reason


def build_dataset(
    table: pa.Table,
    chat: Chat,
    elicitation: Elicitation,
    *,
    validation: float = VALIDATION_SHARE,
    max_length: int = MAX_LENGTH,
    seed: int = 0,
) -> TrainingData:
    left_out: Counter[str] = Counter()
    questions, rows = [], []
    for question, response, correct in zip(*(table[name].to_pylist() for name in COLUMNS), strict=True):
        if not question or response is None:
            left_out["no question or response"] += 1
        elif correct is None:
            left_out["not graded"] += 1
        elif len((row := encode_row(chat, elicitation, question, response, correct)).tokens) > max_length:
            left_out[f"longer than {max_length:,} tokens"] += 1  # cutting it would change what was graded
        else:
            questions.append(question)
            rows.append(row)
    if not rows:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        raise InputError(f"No row can be trained on ({reasons}). Run `calib grade`, or raise --max-length.")
    held = hold_out(questions, validation, seed)
    training = [row for row, out in zip(rows, held, strict=True) if not out]
    if len({row.correct for row in training}) == 1:
        raise InputError(
            f"All {len(training):,} training answers are {'right' if training[0].correct else 'wrong'}, so "
            "there is nothing to tell apart. Check the grader, or use questions of mixed difficulty."
        )
    return TrainingData(training, [row for row, out in zip(rows, held, strict=True) if out], dict(left_out))


def measure(rows: list[TrainingRow], columns: dict[str, np.ndarray]) -> dict[str, float | None]:
    """The metrics of both readouts, named like `mean_ece`, and the probability left on the level tokens."""
    correct = [row.correct for row in rows]
    metrics = {
        f"{readout}_{name}": value
        for readout in ("mean", "stated")
        for name, value in headline(columns[f"confidence_{readout}"], correct).items()
        if name != "accuracy"
    }
    return {**metrics, "level_mass": float(columns["level_mass"].mean())}
