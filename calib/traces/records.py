"""JSON and JSON Lines, under either name, and Python values as Arrow columns."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa

from calib.errors import InputError
from calib.storage import Location

ROW_LISTS = ("data", "rows", "examples", "records", "results", "items")


def json_batches(
    lines: Iterator[str], source: Location, max_rows: int, max_bytes: int
) -> Iterator[dict[str, Sequence[Any]]]:
    records: list[dict[str, Any]] = []
    size = 0
    for number, (record, length) in enumerate(_records(lines, source), 1):
        if not isinstance(record, dict):
            raise InputError(f"{source}, row {number}: expected an object of columns, got {record!r:.60}.")
        records.append(record)
        size += length
        if len(records) >= max_rows or size >= max_bytes:
            yield _columns(records)
            records, size = [], 0
    if records:
        yield _columns(records)


def as_array(values: Sequence[Any]) -> pa.Array:
    """Values of mixed types become text, or lists of text if some are lists."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    if list in kinds:
        lists = [value if value is None or isinstance(value, list) else [value] for value in values]
        return pa.array([items and [_text(item) for item in items] for items in lists], pa.list_(pa.string()))
    return pa.array([_text(value) for value in values], pa.string())


def _text(value: Any) -> str | None:
    return (
        value
        if value is None or isinstance(value, str)
        else json.dumps(value, ensure_ascii=False, default=str)
    )


def _records(lines: Iterator[str], source: Location) -> Iterator[tuple[Any, int]]:
    """Each row and the length of its text, where known."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    number, line = next(filled, (0, ""))
    if not line:
        return
    if line.strip().endswith("}") and line.lstrip().startswith("{"):
        first = _parse(line, number, source)
        if (second := next(filled, None)) is None:
            yield from ((row, 0) for row in _rows_of(first))
            return
        yield first, len(line)
        for number, line in chain([second], filled):
            yield _parse(line, number, source), len(line)
    else:
        yield from ((row, 0) for row in _rows_of(_parse(line + "".join(lines), number, source)))


def _parse(text: str, line: int, source: Location) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line += min(error.lineno - 1, text.rstrip().count("\n"))
        raise InputError(
            f"{source}, line {line}: not valid JSON ({error.msg}). Write one object a line, or a list."
        ) from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{source}, line {line}: cannot read this JSON ({error}).") from None


def _rows_of(document: Any) -> list[Any]:
    """The rows of a file that is one JSON value."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    for name in ROW_LISTS:
        rows = document.get(name)
        if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
            # The Hub's row API wraps each row once more.
            return [row.get("row", row) if "row_idx" in row else row for row in rows]
    return [document]


def _columns(records: list[dict[str, Any]]) -> dict[str, Sequence[Any]]:
    names = dict.fromkeys(chain.from_iterable(records))
    return {name: [record.get(name) for record in records] for name in names}
