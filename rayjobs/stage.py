"""The resumable actor stage: rows stream through pools of Ray Data actors into the run's traces."""

import logging
import math
import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import ray.data
from ray.exceptions import RayError

from calib.errors import EngineDied, InputError, JobError
from rayjobs.console import progress, say
from rayjobs.resources import Pool
from rayjobs.runtime import connect
from rayjobs.scheduling import await_workers
from rayjobs.store import TraceStore

SAVE_EVERY_SECONDS = float(os.environ.get("CALIB_SAVE_SECONDS", 30))
TASK_RETRIES = 3

Batches = Callable[[], Iterable[pa.Table]]
Worker = Callable[[pa.Table], pa.Table | Iterator[pa.Table]]


@dataclass
class Step:
    """A pool of actors. Each calls `start` once, and the worker that it returns on `concurrency` threads."""

    name: str
    start: Callable[[], Worker]
    pool: Pool
    concurrency: int = 1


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
    if not (count := sum(1 for _ in tasks())):
        return {}
    began, first_task = time.monotonic(), math.inf
    with connect():
        chain = steps()
        say(", then ".join(f"{step.name}: up to {step.pool.size} x {step.pool.bundle}" for step in chain))
        with progress(chain[0].name, total, len(store)) as advance:
            while count:
                await_workers([step.pool for step in chain], store.folder, wait_minutes)
                before, cause = len(store), None
                try:
                    with _saving(store):
                        for parcels in _pipeline(tasks, count, chain).iter_batches(
                            batch_size=None, batch_format="pyarrow", prefetch_batches=0
                        ):
                            first_task = min(first_task, time.monotonic() - _longest_busy(parcels))
                            advance(sum(store.add(rows) for rows in _unpack(parcels)))
                except RayError as error:
                    _raise_unless_lost_worker(cause := error)
                if len(store) == before:
                    raise JobError(f"{chain[0].name} made no progress; its workers keep dying: {cause}")
                if count := sum(1 for _ in tasks()):
                    say("Workers were lost. Starting them again for the rows that are missing.")
        return {"startup_seconds": first_task - began, "working_seconds": time.monotonic() - first_task}


class _Actor:
    def __init__(self, start: Callable[[], Worker]) -> None:
        self.refusal: Exception | None = None
        self.first_task = math.inf
        try:
            self.worker = start()
        except (InputError, JobError) as error:
            self.refusal = error

    def __call__(self, parcels: pa.Table) -> Iterator[pa.Table]:
        # Durations, not times, travel between nodes, whose clocks differ.
        self.first_task = min(self.first_task, time.monotonic() - _longest_busy(parcels))
        try:
            if self.refusal:
                raise self.refusal
            for rows in _unpack(parcels):
                results = self.worker(rows)
                for result in [results] if isinstance(results, pa.Table) else results:
                    yield _pack(result, time.monotonic() - self.first_task)
        except (InputError, JobError) as error:
            yield _pack(error)  # as data, so that the user sees the message and not Ray's traceback
        except EngineDied:
            logging.exception("The engine died. Ray will restart this actor and retry its tasks.")
            os._exit(1)


def _pack(content: pa.Table | Exception, busy_seconds: float = 0.0) -> pa.Table:
    """One row that holds a whole table. Ray Data passes it on at once, and never splits or retypes it."""
    if isinstance(content, pa.Table):
        content = content.take(pa.arange(0, len(content)))  # a slice would carry its parent's buffers
    return pa.table({"parcel": pa.array([pickle.dumps(content)], pa.large_binary()), "busy": [busy_seconds]})


def _longest_busy(parcels: pa.Table) -> float:
    """For how long the actors upstream had been working when they sent these."""
    return max(parcels["busy"].to_pylist()) if len(parcels) else 0.0


def _unpack(parcels: pa.Table) -> Iterator[pa.Table]:
    for parcel in parcels["parcel"] if len(parcels) else ():
        content = pickle.loads(parcel.as_buffer())
        if isinstance(content, Exception):
            raise content
        yield content


@dataclass
class _Parcels:
    """Ray walks its input twice; making it afresh each time keeps it out of the driver's memory."""

    tasks: Batches

    def __iter__(self) -> Iterator[pa.Table]:
        return map(_pack, self.tasks())


def _pipeline(tasks: Batches, count: int, steps: Sequence[Step]) -> ray.data.Dataset:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the only way to bound retries
    dataset = ray.data.from_blocks(_Parcels(tasks))
    context = dataset.context
    context.target_max_block_size = 1  # else a task's output is held back until it ends
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # one long trace can take an hour
    context.max_consecutive_actor_init_deaths = 1
    for step in steps:
        size = min(step.pool.size, count)
        # Small jobs are spread over the pool, not taken whole by the first actor to start.
        concurrency = min(step.concurrency, math.ceil(count / size))
        dataset = dataset.map_batches(
            type(step.name, (_Actor,), {}),  # the class names the stage and its actors in the dashboard
            fn_constructor_args=(step.start,),
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=size,
                max_size=size,
                max_concurrent_calls_per_actor=concurrency,
                max_tasks_in_flight_per_actor=max(2, concurrency),
                enable_true_multi_threading=True,
            ),
            num_cpus=step.pool.cpus,
            num_gpus=step.pool.gpus,
            label_selector=step.pool.label_selector,
            runtime_env=step.pool.runtime_env,
            max_task_retries=TASK_RETRIES,
        )
    return dataset


def _raise_unless_lost_worker(error: RayError) -> None:
    """An exception in a worker's own code would only happen again."""
    if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error.cause, RayError):
        raise error


@contextmanager
def _saving(store: TraceStore) -> Iterator[None]:
    """Save on a clock, since the next row may be an hour away, and on the way out whatever the reason."""
    finished = threading.Event()

    def save_regularly() -> None:
        while not finished.wait(SAVE_EVERY_SECONDS):
            try:
                store.save()
            except OSError as error:
                say(f"Could not save, and will try again: {error}")

    threading.Thread(target=save_regularly, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        store.save()
