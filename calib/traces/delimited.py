"""CSV and TSV as spreadsheets and people write them."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.storage import Location
from calib.traces.records import Batch

SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 1 << 18
MAX_CELL_CHARACTERS = 16 << 20


def csv_batches(lines: Iterator[str], source: Location, max_rows: int, max_bytes: int) -> Iterator[Batch]:
    """Columns of text. Titles, comments, blank rows and repeated headers are skipped."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    sample, size = [], 0
    while size < SAMPLE_CHARACTERS and (line := next(lines, "")):
        sample.append(line)
        size += len(line)
    try:
        layouts = {delimiter: _layout(sample, delimiter) for delimiter in ",;\t|"}
    except csv.Error as error:
        raise InputError(f"Cannot read {source} as CSV: {error}.") from None
    delimiter = min(layouts, key=layouts.__getitem__)
    reader = csv.reader(chain(sample, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(islice(reader, layouts[delimiter].titles, None), [])
        names, width = _names(header, source), len(header)
        cells: list[str] = []  # row after row: a list for each would keep the garbage collector busy
        size = 0
        for row in reader:
            length = len("".join(row).strip())
            if not length or row == header:
                continue
            if len(row) != width:
                if len(row) == 1 and row[0].startswith(("#", "```")):
                    continue
                if any(row[width:]):
                    raise csv.Error(f"{len(row)} cells under a header of {width}")
                row = (row + [""] * width)[:width]
            cells += row
            size += length
            if len(cells) >= max_rows * width or size >= max_bytes:
                yield _batch(names, cells)
                cells, size = [], 0
        if cells:
            yield _batch(names, cells)
    except csv.Error as error:
        raise InputError(
            f"{source}, line {reader.line_num}: {error}. Put a cell that holds {delimiter!r} or a line "
            'break in double quotes, and write a quote inside it as "".'
        ) from None


class _Layout(NamedTuple):
    """Where the header lies under one delimiter. The least is the likeliest."""

    is_one_column: bool
    misfits: int  # rows below the header that do not fit it
    titles: int  # rows above it


def _layout(sample: list[str], delimiter: str) -> _Layout:
    """Libraries' sniffers take the commas of a title or of prose for the delimiter, so the header decides."""
    rows = list(islice(csv.reader(sample, delimiter=delimiter, skipinitialspace=True), SAMPLE_ROWS))
    # How far a row's last filled cell lies. That of a title is short, even when it is padded.
    reach = [max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0) for row in rows]
    if not any(reach):
        return _Layout(True, 0, 0)
    usual = median_high(cells for cells in reach if cells)
    start = next(i for i, cells in enumerate(reach) if cells >= usual)
    # Rows with numbers are data: the header is the row before, and they have too many cells.
    if any(cell.strip().replace(".", "", 1).isdigit() for cell in rows[start]):
        start = max((i for i in range(start) if reach[i] > 1), default=start)
    if (width := reach[start]) == 1:
        return _Layout(True, 0, start)
    misfits = sum(reach[i] > width or len(rows[i]) == reach[i] == 1 for i in range(start, len(rows)))
    return _Layout(False, misfits, start)


def _names(header: list[str], source: Location) -> list[str]:
    names = [name.strip() for name in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}. Rename or remove all but one.")
    return names


def _batch(names: list[str], cells: list[str]) -> Batch:
    def column(name: str) -> pa.Array:
        text = pa.array(cells[names.index(name) :: len(names)], pa.string())
        return pc.if_else(pc.equal(text, ""), None, text)

    return [name for name in names if name], column
