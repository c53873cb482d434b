"""One Parquet, JSONL, JSON or CSV file as a table, whole or in batches of bounded size."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from calib.errors import InputError
from calib.storage import Location
from calib.traces.delimited import csv_batches
from calib.traces.records import as_array, json_batches

BATCH_ROWS = 1 << 15
BATCH_BYTES = 32 << 20
MAX_LINE_CHARACTERS = 256 << 20

TEXT_FORMATS = {
    "csv": csv_batches,
    "tsv": csv_batches,
    "jsonl": json_batches,
    "ndjson": json_batches,
    "json": json_batches,
}
FORMATS = ("parquet", *TEXT_FORMATS)


def split_name(location: Location) -> tuple[str, str]:
    """The stem and the format: `Answers.CSV.gz` gives `Answers` and `csv`."""
    stem, _, suffix = location.name.removesuffix(".gz").rpartition(".")
    return stem, suffix.lower()


def read_table(source: str | Location) -> pa.Table:
    """The whole file. CSV cells are text, or null where empty; nested JSON is kept."""
    tables = list(iter_table(source))
    if not tables:
        raise InputError(f"{source} has no rows.")
    return concat(tables)


def iter_table(
    source: str | Location, select: Callable[[list[str]], Sequence[str]] = list
) -> Iterator[pa.Table]:
    """The file in batches. `select` sees the column names and says which are worth decoding."""
    location = Location.of(source)
    kind = split_name(location)[1]
    if not location.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if kind not in FORMATS or location.is_dir():
        raise InputError(f"Cannot read {source}: give a file that ends in .{', .'.join(FORMATS)}.")
    try:
        if kind == "parquet":
            yield from _parquet_batches(location, select)
            return
        with _open_text(location) as text:
            lines = chain.from_iterable(_blocks(text, location))
            for names, column in TEXT_FORMATS[kind](lines, location, BATCH_ROWS, BATCH_BYTES):
                yield pa.table({name: column(name) for name in select(names)})
    except UnicodeError as error:
        raise InputError(f"{source} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {source} as {kind}: {error}") from None


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """Stack tables whose columns may differ. A column whose types disagree becomes text."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        columns = {}
        for name in dict.fromkeys(name for table in tables for name in table.column_names):
            pieces = [t[name] if name in t.column_names else pa.nulls(t.num_rows) for t in tables]
            types = {piece.type for piece in pieces} - {pa.null()}
            if len(types) > 1:
                columns[name] = as_array([value for piece in pieces for value in piece.to_pylist()])
            else:
                kind = types.pop() if types else pa.null()
                columns[name] = pa.chunked_array([piece.cast(kind) for piece in pieces])
        return pa.table(columns)


def _parquet_batches(location: Location, select: Callable[[list[str]], Sequence[str]]) -> Iterator[pa.Table]:
    with location.open() as file:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names, metadata = list(select(parquet.schema_arrow.names)), parquet.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        rows = max(1, min(BATCH_ROWS, metadata.num_rows * BATCH_BYTES // max(1, size)))
        for batch in parquet.iter_batches(rows, columns=names):
            yield pa.Table.from_batches([batch]).replace_schema_metadata()


def _open_text(location: Location) -> TextIO:
    stream = io.BufferedReader(location.filesystem.open_input_stream(location.path), 1 << 20)
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]))


def _blocks(text: TextIO, location: Location) -> Iterator[TextIO]:
    """Whole lines, many at a time, since each call to the stream is slow."""
    while block := text.read(1 << 20):
        rest = text.readline(MAX_LINE_CHARACTERS)
        if len(rest) == MAX_LINE_CHARACTERS:
            raise InputError(
                f"{location} has a line of over {MAX_LINE_CHARACTERS:,} characters. "
                "Write one row a line (JSONL), or use Parquet."
            )
        yield io.StringIO(block + rest)
