"""The resumable stage: workers turn the input's missing rows into the run's traces, each exactly once."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from calib.traces.files import concat
from rayjobs.runtime import connect
from rayjobs.stages.reader import Reader
from rayjobs.stages.shards import Attempt, Shard
from rayjobs.stages.sources import Source
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import TraceStore
from rayjobs.stages.stored import State, StoredRows, stamped
from rayjobs.stages.supervision import Supervisor


class Staged(NamedTuple):
    attempt: Attempt
    missing: list[Shard]
    ungraded: list[Shard]
    done: int
    total: int


def run_stage(
    reader: Reader,
    store: TraceStore,
    steps: Callable[[], Sequence[Step]],
    wait_minutes: float,
    regrade: Callable[[], Sequence[Step]] | None = None,
) -> dict[str, Any]:
    """Returns what the summary should say of the work. With none to do, no Ray is started.

    `steps` is called once Ray is connected, since pools are sized from the cluster. `regrade` gives the
    steps for stored answers that lack only their label: they are paid for, and are not generated again.
    """
    began, facts, working = time.monotonic(), {}, 0.0
    staged = reader.call(_stage_input, store, regrade is not None)
    if staged.missing or staged.ungraded:
        with connect():
            done = staged.done
            for files, make_steps in ((staged.ungraded, regrade), (staged.missing, steps)):
                if files and make_steps:
                    supervisor = Supervisor(staged.attempt, make_steps(), wait_minutes)
                    supervisor.run(list(_cut(files, supervisor.steps[0])), staged.total, done)
                    facts, working = supervisor.facts, working + supervisor.working_seconds
                    done += sum(file.rows for file in files)
            timing = {"startup_seconds": time.monotonic() - began - working, "working_seconds": working}
    _tidy(staged.attempt)
    return {"timing": timing if working else {}, **({"engine": facts} if facts else {})}


def run_here(reader: Reader, store: TraceStore, worker: Worker) -> dict[str, Any]:
    """For work that takes less time than starting Ray."""
    staged = reader.call(_stage_input, store, False)
    for shard in staged.missing:
        rows = concat(list(worker(staged.attempt.read(shard))))
        staged.attempt.save(rows, staged.attempt.piece(shard, finished=True))
    _tidy(staged.attempt)
    return {"timing": {}}


def _stage_input(source: Source, store: TraceStore, can_regrade: bool) -> Staged:
    attempt, batches = Attempt.begin(store), source.batches()
    first = next(batches, pa.table({}))
    stored = StoredRows(store, set(first.column_names) - source.outputs(first), can_regrade)
    count = 0

    def missing() -> Iterator[pa.Table]:
        nonlocal count
        for batch in filter(len, chain([first], batches)):
            yield source.missing(stamped(batch, count), stored)
            count += len(batch)

    try:
        files = attempt.stage(missing())
        stored.require_all_matched()
    except Exception:
        attempt.end()
        raise
    ungraded = attempt.stage(stored.read(State.UNGRADED), first_file=len(files))
    if files or ungraded:
        (store.folder / "summary.json").delete()  # readers take it to mean that the run is whole
    stored.settle()
    return Staged(attempt, files, ungraded, len(stored), count * source.samples)


def _cut(files: Sequence[Shard], step: Step) -> Iterator[Shard]:
    left = total = sum(file.rows for file in files)
    for file in files:
        start = 0
        while rows := min(step.shard_rows(left, total), file.rows - start):
            yield Shard(file.file, start, rows)
            start, left = start + rows, left - rows


def _tidy(attempt: Attempt) -> None:
    attempt.end()
    attempt.store.unfinished.delete()
