"""What a caller can say about how its inputs are read."""

from collections.abc import Mapping, Sequence
from typing import TypedDict


class FileOptions(TypedDict, total=False):
    """For questions and traces alike."""

    rename: Mapping[str, str] | None  # ours to theirs
    header: Sequence[str]  # the names of the columns, for a file that has none
    sheet: str | None  # of a workbook
    notes: list[str]  # gains a sentence for each thing that the user should know of the reading


class Options(FileOptions, total=False):
    """For traces."""

    required: Sequence[str]  # columns that every file must have
    columns: Sequence[str] | None  # read only these names or patterns, beside the key and the required
    uses: Sequence[str]  # what the job looks at, for the notes; by default `columns`, else all of ours
    apart: Sequence[str]  # rows may share a key if they differ in one of these; by default, the scorer
    as_samples: bool  # the job wants several samples a question, so prefer a reading that gives them
    confidence_scale: float | None  # what a bare confidence is out of, if not 1
    verdicts: Mapping[str, bool | None]  # the user's own words for right, wrong and not graded
    questions: str | None  # the questions that the rows answer, matched by id
    # For a run folder of format 1, whose rows are found by their keys: those came from the column
    # `question` alone, with no `id`, conversation, context, pooling of seeds or newer importer.
    format_1_keys: bool


def note(options: FileOptions, sentence: str) -> None:
    if (notes := options.get("notes")) is not None and sentence not in notes:
        notes.append(sentence)
