"""From what a user names (files, folders, runs, patterns) to the files to read."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from calib.errors import InputError
from calib.storage import Location
from calib.traces.files import FORMATS, split_name

SHARD = re.compile(r"^(part|shard|chunk)[-_]?\d|[-_]\d+[-_]of[-_]\d+")


@dataclass(frozen=True)
class Part:
    """One file, and where the data set's name comes from for rows that give none."""

    location: Location
    origin: Location
    dataset: str
    of_run: bool = False

    @property
    def is_pickle(self) -> bool:
        return self.location.name.endswith(".pkl")


def list_parts(inputs: Sequence[str]) -> list[Part]:
    parts = [part for source in inputs for location in _expand(source) for part in _parts_of(location)]
    for location, count in Counter(part.location for part in parts).items():
        if count > 1:
            raise InputError(f"{location} is among the inputs {count} times. Give it once.")
    # a/answers.csv and b/answers.csv are not one data set.
    origins = Counter(dataset for dataset, _ in {(part.dataset, part.origin) for part in parts})
    return [
        replace(part, dataset=f"{part.origin.parent.name}/{part.dataset}")
        if origins[part.dataset] > 1
        else part
        for part in parts
    ]


def _expand(source: str) -> list[Location]:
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
    if tables := [file for file in files if file.parent == location and split_name(file)[1] in FORMATS]:
        return [_file_part(file) for file in tables]
    raise InputError(f"{location} is not a run, and holds no .{', .'.join(FORMATS)} or .pkl file.")


def _question_number(pickle: Location) -> str:
    numbered = re.search(r"qid\d+", pickle.name)
    return numbered[0] if numbered else pickle.name.partition("_")[0]


def _file_part(file: Location) -> Part:
    stem, kind = split_name(file)
    if kind == "pkl" or SHARD.search(stem):
        return Part(file, file.parent, file.parent.name)
    return Part(file, file, stem)
