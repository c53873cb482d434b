"""From what a user names (files, folders, runs, patterns) to the files to read."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

from calib.errors import InputError
from calib.storage import Location
from calib.traces.files import FORMATS, split_name
from calib.traces.importers.registry import IMPORTERS

SHARD = re.compile(r"^(part|shard|chunk)[-_]?\d|[-_]\d+[-_]of[-_]\d+")


@dataclass(frozen=True)
class Part:
    """One file or table in memory, and where the data set's name comes from for rows that give none."""

    location: Location
    origin: Location
    dataset: str
    of_run: bool = False
    pooled: bool = False  # one of several files that hold the same questions, one for each seed
    by_text: bool = False  # its ids number the samples, not the questions
    data: Any = field(default=None, compare=False, repr=False)

    @property
    def stem(self) -> str:
        """What the id of a row without a question begins with."""
        return self.dataset if self.pooled else split_name(self.location)[0] or self.dataset


def find_parts(inputs: Sequence[Any]) -> list[Part]:
    parts = []
    for position, source in enumerate(inputs, 1):
        if isinstance(source, str | PathLike | Location):
            parts += [part for location in _expand(source) for part in _parts_of(location)]
        else:
            name = Location("table" if len(inputs) == 1 else f"table {position}")
            parts.append(Part(name, name, name.name, data=source))
    for location, count in Counter(part.location for part in parts).items():
        if count > 1:
            raise InputError(f"{location} is among the inputs {count} times. Give it once.")
    return parts


def with_distinct_names(parts: Sequence[Part]) -> list[Part]:
    """a/answers.csv and b/answers.csv are not one data set."""
    origins = Counter(dataset for dataset, _ in {(part.dataset, part.origin) for part in parts})
    return [
        replace(part, dataset=f"{part.origin.parent.name}/{part.dataset}")
        if origins[part.dataset] > 1
        else part
        for part in parts
    ]


def _expand(source: str | PathLike[str] | Location) -> list[Location]:
    if not (matches := Location.of(source).matches()):
        raise InputError(f"{source} does not exist, or matches no file. Check the path.")
    return matches


def _parts_of(location: Location) -> list[Part]:
    if not location.is_dir():
        return [_file_part(location)]
    is_traces = location.name == "traces" and (location.parent / "config.json").exists()
    run = location.parent if is_traces else location
    if (run / "traces").is_dir() and (pieces := (run / "traces").files(".parquet")):
        if not is_traces and (run / "config.json").exists() and not (run / "summary.json").exists():
            raise InputError(
                f"The run {run} has not finished. Wait for it, or run its command again. "
                f"To read the rows that it has so far, name {run / 'traces'}."
            )
        return [Part(piece, run, run.name, of_run=True) for piece in pieces]
    files = location.files(recursive=True)
    if (location / "config.json") in files and not any(file.name.endswith(".pkl") for file in files):
        runs = sorted({str(file.parent.parent) for file in files if file.parent.name == "traces"})
        advice = f"Give one of its steps: {', '.join(runs)}." if runs else "Give the run that it read."
        raise InputError(f"The run {location} holds no traces. {advice}")
    pickles = [f for f in files if f.name.endswith(".pkl") and location in (f.parent, f.parent.parent)]
    if pickles:
        # Question numbers that repeat between folders show that each folder is a data set.
        numbered = {(_question_number(file), file.parent) for file in pickles}
        repeated = len({number for number, _ in numbered}) < len(numbered)
        folders = [file.parent if repeated else location for file in pickles]
        return [Part(file, folder, folder.name) for file, folder in zip(pickles, folders, strict=True)]
    suffixes = [*FORMATS, *(importer.suffix for importer in IMPORTERS.values() if importer.suffix)]
    tables = [file for file in files if split_name(file)[1] in suffixes]
    if own := _without_side_files([file for file in tables if file.parent == location]):
        return [_file_part(file) for file in own]
    # A folder for each seed or model.
    below = dict.fromkeys(file.parent for file in tables if file.parent.parent == location)
    if parts := [part for folder in below if folder.name[0] not in "._" for part in _parts_of(folder)]:
        return parts
    raise InputError(f"{location} is not a run, and holds no .{', .'.join(suffixes)} file.")


def _without_side_files(files: list[Location]) -> list[Location]:
    """Excel keeps a lock beside an open workbook, and other tools a summary beside their results."""
    for results, summaries in (importer.folder for importer in IMPORTERS.values() if importer.folder):
        if any(re.fullmatch(results, file.name) for file in files):
            files = [file for file in files if not re.fullmatch(summaries, file.name)]
    return [file for file in files if not file.name.startswith("~$")]


def _question_number(pickle: Location) -> str:
    numbered = re.search(r"qid\d+", pickle.name)
    return numbered[0] if numbered else pickle.name.partition("_")[0]


def _file_part(file: Location) -> Part:
    stem, kind = split_name(file)
    if kind == "pkl" or SHARD.search(stem):
        return Part(file, file.parent, file.parent.name)
    return Part(file, file, stem)
