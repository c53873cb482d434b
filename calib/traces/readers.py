"""Any input as the table of traces: typed, with a unique key, and other columns carried along."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import pyarrow as pa

from calib.errors import InputError
from calib.questions.answered import with_final_gold, with_options
from calib.traces import conversations
from calib.traces.batches import Batch, as_text
from calib.traces.cells import TYPES, BadCell, signal, typed
from calib.traces.columns import IDS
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

BY_TEXT = "Its ids number the samples, so questions go by their text."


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
    if options.get("as_samples"):
        for origin in dict.fromkeys(part.origin for part in parts if part.of_run or part.pooled):
            if _has_sample_ids(group := [part for part in parts if part.origin == origin], options):
                note(options, f"{group[0].dataset}: {BY_TEXT}")
                parts = [replace(part, by_text=True) if part.origin == origin else part for part in parts]
    return with_distinct_names(parts)


def iter_part(part: Part, numbered: bool = True, **options: Unpack[Options]) -> Iterator[pa.Table]:
    """One file of `list_parts`, for a worker. Samples are numbered and checked within it alone.

    Unless `numbered`, there is a `sample` only if the file gives it.
    """
    return _Reader(options, numbered).read(part)


def _first_answers(part: Part, options: Options, *columns: str) -> pa.Table | None:
    """A file's first rows, if each is its question's only answer there."""
    peek: Options = {**options, "required": (), "columns": columns, "notes": []}
    table = next(iter_part(part, **peek), None)
    return None if table is None or any(table["sample"].to_pylist()) else table


def _has_sample_ids(parts: Sequence[Part], options: Options) -> bool:
    """Whether the `id` of a run, or of seeds' files, differs between one question's samples."""
    ids: list[str] = []
    texts: list[str | None] = []
    repeats_within_file = False
    for part in parts:
        table = _first_answers(part, options, "question", "messages", "context", *IDS[1:])
        if table is None or not {*IDS[1:]} & {*table.column_names}:
            return False
        ids += table["question_id"].to_pylist()
        texts += (asked := text_ids(table).to_pylist())
        repeats_within_file |= len(set(asked)) < len(asked)
    if parts[0].pooled and not repeats_within_file:  # the text is enough to tell them apart
        return len(set(zip(ids, texts, strict=True))) > len(set(texts))
    return _numbers_samples(ids, texts)


def _first_questions(options: Options, part: Part) -> set[object] | None:
    """Those of a file's first rows, if each has one answer there and can be told from any other."""
    if (table := _first_answers(part, options, "question", "messages", "context", "gold")) is None:
        return None
    if "question" in table.column_names:
        return set(text_ids(table).to_pylist())
    has_gold = "gold" in table.column_names
    return set(map(as_text, table.select(["question_id", "gold"]).to_pylist())) if has_gold else None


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
            sources.see(batch, is_first=not done)
            try:
                table = self._table(batch, sources, part)
                if not done and _has_row_ids(table, sources):
                    note(self.options, f"{part.dataset}: {BY_TEXT}")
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
        is_plain = sources.is_raw and "question" in matched and "messages" not in matched
        if sources.chats and matched.keys() & conversations.COLUMNS.keys():
            parts = [name for name in (*conversations.COLUMNS, "question", "response") if name in matched]
            cells = {name: batch.values(matched[name]) for name in parts}
            # A system prompt stays a column too, for rows to be grouped by.
            matched = {
                theirs if ours == "system" else ours: theirs
                for ours, theirs in matched.items()
                if ours == "system" or ours not in parts
            }
            read = conversations.read_conversations(
                cells,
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
        table = pa.table(columns)
        if sources.is_raw and "gold" in matched:
            table = with_final_gold(table)
        if is_plain and (options := _options(batch, matched, sources)):
            table = with_options(table, options, str(part.location), sources.is_graded)
        return self.questions.join(table) if self.questions else table

    def _typed(self, name: str, batch: Batch, matched: dict[str, str], part: Part) -> pa.Array:
        theirs = matched[name]
        column = batch.column(theirs) if theirs in batch.names else pa.nulls(batch.size)
        is_grid, keeps_text = split_name(part.location)[1] in GRIDS, self.options.get("format_1_keys")
        if name == "context" and (pa.types.is_nested(column.type) or (is_grid and not keeps_text)):
            column = pa.array(map(conversations.passage, batch.values(theirs)), pa.string())
        elif name in ("gold", "answer", "response") and "struct" in str(column.type):
            column = pa.array(map(conversations.cell_text, batch.values(theirs)), pa.string())
        elif name in ("gold", "answer") and is_grid:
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


def _options(batch: Batch, matched: dict[str, str], sources: Sources) -> list[Any]:
    if "choices" in matched:
        return batch.values(matched["choices"])
    labels = sources.option_columns()
    return [
        dict(zip(labels, row, strict=True)) for row in zip(*map(batch.values, labels.values()), strict=True)
    ]


def _has_row_ids(table: pa.Table, sources: Sources) -> bool:
    """Whether `id` differs in every row although the questions repeat, so that it numbers the samples."""
    if "question_id" not in sources.aliases or "question" not in table.column_names:
        return False
    gives_samples = "sample" in table.column_names and len(table["sample"].unique()) > 1
    if sources.part.pooled or not (gives_samples or sources.options.get("as_samples")):
        return False
    return _numbers_samples(table["question_id"].to_pylist(), text_ids(table).to_pylist())


def _numbers_samples(ids: Sequence[str], texts: Sequence[str | None]) -> bool:
    return None not in texts and len(set(ids)) == len(ids) >= 2 * len(set(texts))
