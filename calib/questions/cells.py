"""A question file's cells as text, and its gold answers."""

import ast
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

from calib.traces.batches import as_text
from calib.traces.cells import listed

JOINED = ("correct_answers", "incorrect_answers", "answers", "aliases")  # as text, items lie between `;`
ANSWER_KEYS = ("value", "text", "aliases", "ground_truth", "spans")
# The keys that show an object to be a data set's wrapping of its answer, and not itself the answer.
WRAPPING_KEYS = {"aliases", "answer_start", "ground_truth", "spans"}
_BEFORE_RESULT = re.compile(r"(?:^|\s)#### ")


def text(value: Any) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return None if value != value else format(Decimal(repr(value)).normalize(), "f")
    return (as_text(value) or "").strip() or None


def answers(cell: Any, column: str = "") -> list[str]:
    """The answers in a cell of this column."""
    if column == "target_scores":
        return [option for option, score in scores(cell).items() if score == 1]
    if isinstance(cell, str):
        cell = listed(unicodedata.normalize("NFC", cell.strip())) or []
        cell = cell[0].split(";") if column in JOINED and len(cell) == 1 else cell
    if column in JOINED and isinstance(cell, list):  # each may come with its source or its tokens
        cell = [item.get("text", item) if isinstance(item, dict) else item for item in cell]
    return _texts(cell)


def scores(cell: Any) -> dict[str, Any]:
    """BIG-bench's options, each with its score."""
    if isinstance(cell, str):
        with suppress(ValueError, SyntaxError):
            cell = ast.literal_eval(cell)
    return (
        {option: score for option, score in cell.items() if score is not None}
        if isinstance(cell, dict)
        else {}
    )


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) and not _is_wrapping(item) for item in items):
        return [as_text(value) or ""]
    if isinstance(value, dict):
        value = [value.get(key) for key in ANSWER_KEYS]
    if isinstance(value, list):
        return [found for item in value for found in _texts(item)]
    # GSM8K gives a worked solution, then `#### 18`.
    return [_BEFORE_RESULT.split(found)[-1].strip()] if (found := text(value)) else []


def _is_wrapping(value: dict[str, Any]) -> bool:
    return bool(value.keys() & WRAPPING_KEYS) or value.keys() in ({"text"}, {"value"})
