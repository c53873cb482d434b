"""The resumable actor stage: rows stream through pools of actors into the run's traces, each exactly once."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait

import pyarrow as pa
from ray.exceptions import RayError, RayTaskError

from calib.errors import JobError
from rayjobs.cli.console import progress, say
from rayjobs.runtime import connect
from rayjobs.runtime.scheduling import await_workers, has_node_for
from rayjobs.stages.pipeline import Batches, Step, stream
from rayjobs.stages.store import TraceStore

SAVE_EVERY_SECONDS = float(os.environ.get("CALIB_SAVE_SECONDS", 30))
MOST_KEPT_BYTES = 128 << 20


def remembered(batches: Batches) -> Batches:
    """The same batches, made only once if they are small enough to keep."""
    kept: list[pa.Table] | None = None

    def make() -> Iterator[pa.Table]:
        nonlocal kept
        made, size = [], 0
        for batch in batches():
            made.append(batch)
            if (size := size + batch.nbytes) > MOST_KEPT_BYTES:
                made.clear()
            yield batch
        kept = made if size <= MOST_KEPT_BYTES else None

    return lambda: make() if kept is None else kept


def missing_tasks(store: TraceStore, rows: Batches, rows_per_task: int) -> Batches:
    """Tasks that cover the rows which the store lacks."""

    def tasks() -> Iterator[pa.Table]:
        for batch in map(store.missing, rows()):
            yield from (batch.slice(start, rows_per_task) for start in range(0, len(batch), rows_per_task))

    return tasks


def run_stage(
    store: TraceStore, tasks: Batches, steps: Callable[[], Sequence[Step]], total: int, wait_minutes: float
) -> dict[str, float]:
    """Run `tasks()` until it has none left, and return the seconds of start-up and of work.

    With no task to begin with, Ray is not started.
    `steps` is called once Ray is connected, since pools are sized from the cluster.
    """
    pending = remembered(tasks)
    if not (count := sum(1 for _ in pending())):
        return {}
    store.mark_unfinished()
    began, first_task = time.monotonic(), math.inf
    with connect():
        chain = steps()
        say(", then ".join(f"{step.name}: up to {step.pool.size} x {step.pool.bundle}" for step in chain))
        with progress(chain[0].name, total, len(store)) as advance:

            def collect() -> None:
                nonlocal first_task
                for rows, busy_seconds in stream(pending, count, chain):
                    first_task = min(first_task, time.monotonic() - busy_seconds)
                    advance(store.add(rows))

            while count:
                await_workers([step.pool for step in chain], store.folder, wait_minutes)
                before, loss = len(store), None
                try:
                    _supervise(collect, store, chain, wait_minutes)
                except RayError as error:
                    if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                        raise  # an exception in a worker's own code would only happen again
                    loss = error
                if len(store) == before:
                    raise JobError(f"{chain[0].name} made no progress; its workers keep dying: {loss}")
                pending = remembered(tasks)
                if count := sum(1 for _ in pending()):
                    say("Workers were lost. Starting them again for the rows that are missing.")
        return {"startup_seconds": first_task - began, "working_seconds": time.monotonic() - first_task}


def run_on_driver(store: TraceStore, tasks: Batches, work: Callable[[pa.Table], pa.Table]) -> None:
    """For work that takes less time than starting Ray."""
    for task in tasks():
        store.mark_unfinished()
        store.add(work(task))
        store.save()


def _supervise(
    collect: Callable[[], None], store: TraceStore, chain: Sequence[Step], wait_minutes: float
) -> None:
    """Run `collect`. The next row may be an hour away, so saving and watching the nodes go by the clock."""
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            collect()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    last_placed = time.monotonic()
    try:
        while not wait([outcome], SAVE_EVERY_SECONDS).done:
            try:
                store.save()
            except OSError as error:
                say(f"Could not save, and will try again: {error}")
            if not (homeless := [step.name for step in chain if not has_node_for(step.pool)]):
                last_placed = time.monotonic()
            elif time.monotonic() - last_placed > wait_minutes * 60:
                raise JobError(
                    f"The nodes of {homeless[0]} were lost, and none came in {wait_minutes:g} minutes. The "
                    "finished rows are kept: run the same command again, or raise --wait-minutes."
                )
            else:
                say(f"Waiting for a node to replace those that {homeless[0]} lost.")
        outcome.result()
    finally:
        store.save()
