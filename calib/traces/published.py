"""The answer files of the published ConfTuner program."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from calib.traces.schema import with_columns

NAMES = {"response": "response_clean", "gold": "correct_answer", "correct": "y"}


def published_names(names: Sequence[str]) -> dict[str, str]:
    """Ours to theirs, or nothing if these are not the columns of such a file."""
    if NAMES["response"] not in names:
        return {}
    return {ours: theirs for ours, theirs in NAMES.items() if theirs in names}


def keep_certainty(confidences: list[object]) -> list[object]:
    """The JSON number 1 is certainty. In a column that becomes text it must not turn into "1", or 1%."""
    return [1.0 if type(value) is int and value == 1 else value for value in confidences]


def from_published(table: pa.Table, confidence_scale: float | None) -> pa.Table:
    """Drop the cue that ends each response and, unless a scale is given, mark bare percentages as such."""
    if "response" in table.column_names and table["response"].type == pa.string():
        responses = pc.replace_substring_regex(table["response"], r"\s*Confidence:\s*$", "")
        table = with_columns(table, response=responses)
    if "confidence" in table.column_names and not confidence_scale:
        marked = [_marked(value) for value in table["confidence"].to_pylist()]
        table = with_columns(table, confidence=pa.array(marked, pa.string()))
    return table


def _marked(value: object) -> str | None:
    """The program writes a fraction with a point (1.0), and a percentage without ("95", "1")."""
    if value is None:
        return None
    text = str(value).strip()
    is_percent = re.fullmatch(r"\d+\.?\d*", text) and (float(text) > 1 or (text == value and "." not in text))
    return f"{text}%" if is_percent else text
