"""Any input as the table of traces: typed, with a unique key, and other columns carried along."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Unpack

import pyarrow as pa

from calib.errors import InputError
from calib.questions.options import with_options
from calib.traces import conversations
from calib.traces.batches import Batch, as_text
from calib.traces.cells import TYPES, BadCell, signal, typed
from calib.traces.files import GRIDS, concat, iter_batches, memory_batches, split_name
from calib.traces.importers.protocol import Importer
from calib.traces.importers.registry import IMPORTERS, default_names, imported, matching
from calib.traces.joining import Questions
from calib.traces.keys import Keys, text_ids
from calib.traces.options import Options, note
from calib.traces.parts import Part, find_parts, with_distinct_names
from calib.traces.records import TOO_DEEP
from calib.traces.retyped import as_meant
from calib.traces.schema import KEY, SIGNAL_PREFIX
from calib.traces.scorers import SCORER_KEY
from calib.traces.seeds import pool_seeds
from calib.traces.sources import Sources, is_among

__all__ = ["Options", "Part", "iter_part", "iter_traces", "list_parts", "read_traces"]


def read_traces(inputs: Sequence[Any], **options: Unpack[Options]) -> pa.Table:
    """Every row of these runs, files, folders, patterns or tables in memory, in order."""
    return concat(list(iter_traces(inputs, **options)))


def iter_traces(inputs: Sequence[Any], **options: Unpack[Options]) -> Iterator[pa.Table]:
    """The same rows in batches of bounded size, whose optional columns may differ."""
    reader, parts = _Reader(options), list_parts(inputs, **options)
    for part in parts:
        yield from reader.read(part)
    if not reader.rows:
        raise InputError(
            f"There are no rows in {', '.join(dict.fromkeys(str(part.origin) for part in parts))}."
        )
    if reader.questions:
        reader.questions.note_unanswered(options)


def list_parts(inputs: Sequence[Any], **options: Unpack[Options]) -> list[Part]:
    """The files to read, each with its data set's name."""
    parts = find_parts(inputs)
    if not options.get("format_1_keys"):
        parts = pool_seeds(parts, partial(_first_questions, options), options)
    return with_distinct_names(parts)


def iter_part(part: Part, numbered: bool = True, **options: Unpack[Options]) -> Iterator[pa.Table]:
    """One file of `list_parts`, for a worker. Samples are numbered and checked within it alone.

    Unless `numbered`, there is a `sample` only if the file gives it.
    """
    return _Reader(options, numbered).read(part)


def _first_questions(options: Options, part: Part) -> set[object] | None:
    """Those of a file's first rows, if each has one answer there and can be told from any other."""
    peek: Options = {
        **options,
        "required": (),
        "columns": ("question", "gold"),
        "notes": [],
        "as_samples": False,
    }
    table = next(iter_part(part, **peek), None)
    if table is None or any(table["sample"].to_pylist()):
        return None
    marks = [name for name in ("question", "gold") if name in table.column_names][:1]
    return {as_text(row) for row in table.select(["question_id", *marks]).to_pylist()} if marks else None


class _Reader:
    def __init__(self, options: Options, numbered: bool = True) -> None:
        self.options, self.numbered = options, numbered
        self.keys = Keys(options.get("apart", SCORER_KEY), options.get("format_1_keys", False))
        self.questions = Questions(source, options) if (source := options.get("questions")) else None
        self.rows = 0
        self.described: set[tuple[str, ...]] = set()

    def read(self, part: Part) -> Iterator[pa.Table]:
        try:
            yield from self._tables(part)
        except RecursionError:
            raise InputError(f"{part.location}: {TOO_DEEP}.") from None

    def _tables(self, part: Part) -> Iterator[pa.Table]:
        supplied = self.questions.table.column_names[1:] if self.questions else ()
        sources, done = Sources(part, self.options, self.keys.apart, supplied), 0
        for batch in self._batches(part, sources):
            sources.see(batch)
            try:
                table = self._table(batch, sources, part)
                if not done and _has_row_ids(table, sources):
                    note(
                        self.options,
                        f"{part.dataset}: Its ids number the samples, so questions go by their text.",
                    )
                    sources.ignores_id = True
                    table = self._table(batch, sources, part)
                table = self._finished(table, sources, part, done)
            except BadCell as error:
                where = f", column {error.column!r}" if error.column else ""
                raise InputError(
                    f"{part.location}, data row {done + error.row + 1}{where}: {error}."
                ) from None
            if "notes" in self.options and tuple(sources.names) not in self.described:
                self.described.add(tuple(sources.names))
                note(self.options, f"{part.dataset}: {sources.usage(batch)}")
            done += table.num_rows
            self.rows += table.num_rows
            yield table

    def _batches(self, part: Part, sources: Sources) -> Iterator[Batch]:
        """The file's rows, through the importers that know its format."""

        def importers(names: list[str]) -> list[Importer]:
            return [] if part.of_run else matching(names, self.options)

        loaders = {importer.suffix: importer.load for importer in IMPORTERS.values()}
        if part.data is not None:
            batches = memory_batches(part.data)
        elif load := loaders.get(split_name(part.location)[1]):
            batches = load(part.location)
        else:
            batches = iter_batches(
                part.location,
                self.options,
                lambda names: names if importers(names) else sources.select(names),
            )
        done = 0
        for batch in batches:
            size = batch.size
            for importer in importers(batch.names):
                note(self.options, f"{part.dataset}: Read as {importer.title}.")
                batch = imported(importer, batch, part.location, done, self.options)
                sources.defaults = default_names(importer, batch.names, part.location) | sources.defaults
            done += size
            yield batch

    def _table(self, batch: Batch, sources: Sources, part: Part) -> pa.Table:
        matched = sources.matched()
        columns = {"model": pa.nulls(batch.size)}
        if sources.chats and matched.keys() & conversations.COLUMNS.keys():
            parts = [name for name in (*conversations.COLUMNS, "question", "response") if name in matched]
            read = conversations.read_conversations(
                {name: batch.values(matched.pop(name)) for name in parts},
                lambda text: note(self.options, f"{part.dataset}: {text}"),
                shown="question" in sources.required,
                answered=True,
            )
            if not any(read["response"]) and "response" not in parts:
                if "response" in sources.required:
                    raise sources.missing("response")
                del read["response"]
            columns |= {name: pa.array(cells, TYPES[name]) for name, cells in read.items()}
        for ours, theirs in matched.items():
            try:
                columns[ours] = self._typed(ours, batch, matched, part)
            except BadCell as error:
                error.column = theirs
                raise
        is_plain = "question" in matched and not (part.of_run or self.options.get("format_1_keys"))
        if is_plain and "choices" in matched:
            questions = zip(columns["question"].to_pylist(), batch.values(matched["choices"]), strict=True)
            columns["question"] = pa.array([with_options(*row) for row in questions], pa.string())
        table = pa.table(columns)
        return self.questions.join(table) if self.questions else table

    def _typed(self, name: str, batch: Batch, matched: dict[str, str], part: Part) -> pa.Array:
        theirs = matched[name]
        column = batch.column(theirs) if theirs in batch.names else pa.nulls(batch.size)
        if name == "context" and pa.types.is_nested(column.type):
            column = pa.array(map(conversations.passage, batch.values(theirs)), pa.string())
        elif name in ("gold", "answer", "response") and "struct" in str(column.type):
            column = pa.array(map(conversations.cell_text, batch.values(theirs)), pa.string())
        elif name in ("gold", "answer") and split_name(part.location)[1] in GRIDS:
            questions = partial(batch.values, matched.get("question", "question"))
            column = as_meant(name, column, questions, part.location, self.options)
        if name not in TYPES:
            return signal(column) if name.startswith(SIGNAL_PREFIX) else column
        scale = None if part.of_run else self.options.get("confidence_scale")
        return typed(name, column, scale, self.options.get("verdicts"))

    def _finished(self, table: pa.Table, sources: Sources, part: Part, done: int) -> pa.Table:
        gives_samples = "sample" in table.column_names
        if "question_id" in table.column_names and table["question_id"].null_count:
            note(
                self.options,
                f"{part.dataset}: A row without an id is told apart by its text, or else its number.",
            )
        table = self.keys.complete(table, part, done, "question_id" in sources.aliases)
        if sources.columns is not None:
            asked = [*KEY, *sources.required, *sources.columns]
            table = table.select([name for name in table.column_names if is_among(name, asked)])
        return table if self.numbered or gives_samples else table.drop_columns("sample")


def _has_row_ids(table: pa.Table, sources: Sources) -> bool:
    """Whether `id` differs in every row although the questions repeat, so that it numbers the samples."""
    if "question_id" not in sources.aliases or "question" not in table.column_names:
        return False
    gives_samples = "sample" in table.column_names and len(table["sample"].unique()) > 1
    if sources.part.pooled or not (gives_samples or sources.options.get("as_samples")):
        return False
    return len(table["question_id"].unique()) == len(table) >= 2 * len(text_ids(table).unique())
