"""CSV and TSV as spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from calib.errors import InputError
from calib.storage import Location
from calib.traces.grid import SAMPLE_ROWS, Cells, find_header
from calib.traces.options import FileOptions

SAMPLE_CHARACTERS = 1 << 18
MAX_CELL_CHARACTERS = 16 << 20


def csv_rows(lines: Iterator[str], source: Location, options: FileOptions) -> Iterator[Cells]:
    """The header, and the rows below it."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    sample, size = [], 0
    while size < SAMPLE_CHARACTERS and (line := next(lines, "")):
        sample.append(line)
        size += len(line)
    given = list(options.get("header") or ())
    try:
        # Libraries' sniffers take the commas of a title or of prose for the delimiter, so the header decides.
        layouts = {
            delimiter: find_header(
                list(islice(csv.reader(sample, delimiter=delimiter, skipinitialspace=True), SAMPLE_ROWS)),
                given,
            )
            for delimiter in ",;\t|"
        }
    except csv.Error as error:
        raise InputError(f"Cannot read {source} as CSV: {error}.") from None
    delimiter = min(layouts, key=layouts.__getitem__)
    # A quoted cell, whole or running on to the next line, and the spaces typed after it.
    quoted = re.compile(rf'((?:^|[{delimiter}]) *"(?:[^"]|"")*+(?:"|\Z))(?: +(?=[{delimiter}]|$))?')
    starts_row = True

    def tightened() -> Iterator[str]:
        nonlocal starts_row
        for line in chain(sample, lines):
            if '" ' in line:
                line = quoted.sub(r"\1", line) if starts_row else quoted.sub(r"\1", f'"{line}')[1:]
            starts_row = False
            yield line

    reader = csv.reader(tightened(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for _ in islice(reader, layouts[delimiter].titles):
            starts_row = True
        header = given or next(reader, [])
        yield header
        starts_row, width = True, len(header)
        for row in reader:
            starts_row = True
            if len(row) == width:
                yield row
            elif "".join(row[width:]).strip():
                raise csv.Error(f"{len(row)} cells under a header of {width}")
            elif len(row) != 1 or not row[0].startswith(("#", "```")):
                yield row
    except csv.Error as error:
        raise InputError(
            f"{source}, line {reader.line_num}: {error}. Put a cell that holds {delimiter!r} or a line "
            'break in double quotes, and write a quote inside it as "".'
        ) from None
