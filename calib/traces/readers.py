"""Any input as the table of traces: typed, with a unique key, and other columns carried along."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, Unpack

import pyarrow as pa

from calib.errors import InputError
from calib.traces.cells import TYPES, BadCell, typed
from calib.traces.columns import find_column, match_columns, missing_column
from calib.traces.files import concat, iter_table
from calib.traces.keys import Keys
from calib.traces.parts import Part, list_parts
from calib.traces.published import from_published, published_names
from calib.traces.schema import KEY, SCHEMA

__all__ = ["Options", "Part", "iter_part", "iter_traces", "list_parts", "read_traces"]


class Options(TypedDict, total=False):
    required: Sequence[str]  # columns that every file must have
    rename: Mapping[str, str] | None  # ours to theirs
    columns: Sequence[str] | None  # read only these, where they exist, beside the key and the required
    confidence_scale: float | None  # what a bare confidence is out of, if not 1
    apart: Sequence[str]  # rows may share a key if they differ in one of these; by default, the scorer


def read_traces(inputs: Sequence[str], **options: Unpack[Options]) -> pa.Table:
    """Every row of these runs, files, folders or patterns, in order."""
    return concat(list(iter_traces(inputs, **options)))


def iter_traces(inputs: Sequence[str], **options: Unpack[Options]) -> Iterator[pa.Table]:
    """The same rows in batches of bounded size, whose optional columns may differ."""
    reader = _Reader(**options)
    for part in list_parts(inputs):
        yield from reader.read(part)
    if not reader.keys.seen:
        raise InputError(f"There are no rows in {', '.join(map(str, inputs))}.")


def iter_part(part: Part, **options: Unpack[Options]) -> Iterator[pa.Table]:
    """One file of `list_parts`, for a worker. Samples are numbered and checked within it alone."""
    return _Reader(**options).read(part)


@dataclass
class _Reader:
    required: Sequence[str] = ()
    rename: Mapping[str, str] | None = None
    columns: Sequence[str] | None = None
    confidence_scale: float | None = None
    apart: Sequence[str] = ("scorer",)
    keys: Keys = field(init=False)

    def __post_init__(self) -> None:
        self.keys = Keys(self.apart)

    def read(self, part: Part) -> Iterator[pa.Table]:
        seen: dict[str, None] = {}  # JSON rows may leave a column out, so names accumulate
        sources: dict[str, str] = {}

        def select(names: list[str]) -> list[str]:
            seen.update(dict.fromkeys(names))
            sources.update(self._sources(list(seen), part))
            # With no column at all, a table would forget how many rows it has.
            return [name for name in names if name in sources.values()] or names[:1]

        done = 0
        for batch in _batches(part, select):
            found, absent = dict(zip(batch.column_names, batch.columns, strict=True)), pa.nulls(len(batch))
            table = pa.table(
                {"model": absent} | {ours: found.get(theirs, absent) for ours, theirs in sources.items()}
            )
            if published_names(list(seen)):
                table = from_published(table, self.confidence_scale)
            yield self._typed(table, part, done)
            done += table.num_rows

    def _sources(self, names: list[str], part: Part) -> dict[str, str]:
        """The columns to read, each mapped to its name in the file."""
        asked = [*self.required, *self.apart, *(self.columns or ())]
        rename = {**published_names(names), **(self.rename or {})}
        sources = match_columns(names, [*SCHEMA.names, *asked], rename, part.location)
        for name in asked:
            # A column of the user's own can be asked for by its name and stand in for one of ours.
            if name not in [*sources, *SCHEMA.names] and (found := find_column(name, names, part.location)):
                sources[name] = found
        for name in self.required:
            if name not in sources and name not in KEY:
                raise missing_column(name, names, part.location)
        if self.columns is None:
            return sources
        if not sources.keys() >= set(KEY):
            asked.append("question")
        return {ours: theirs for ours, theirs in sources.items() if ours in KEY or ours in asked}

    def _typed(self, table: pa.Table, part: Part, done: int) -> pa.Table:
        where, scale = "", None if part.of_run else self.confidence_scale
        try:
            for position, name in enumerate(table.column_names):
                if name in TYPES:
                    where = f", column {name!r}"
                    column = typed(name, table[name].combine_chunks(), scale)
                    table = table.set_column(position, name, column)
            where = ""
            table = self.keys.complete(table, part, done)
        except BadCell as error:
            raise InputError(f"{part.location}, data row {done + error.row + 1}{where}: {error}.") from None
        if self.columns is None:
            return table
        asked = {*KEY, *self.required, *self.columns}
        return table.select([name for name in table.column_names if name in asked])


def _batches(part: Part, select: Callable[[list[str]], list[str]]) -> Iterator[pa.Table]:
    if part.is_pickle:
        from calib.traces.pickles import read_pickle

        table = read_pickle(part.location, part.dataset)
        return iter([table.select(select(table.column_names))] if table.num_rows else [])
    return iter_table(part.location, select)
