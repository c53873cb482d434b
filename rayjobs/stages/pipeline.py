"""Tasks through a chain of Ray Data actor pools, with each result passed on as soon as it exists."""

import gc
import logging
import math
import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import pyarrow as pa

from calib.errors import EngineDied, InputError, JobError
from calib.traces.files import concat
from rayjobs.runtime.resources import Pool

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


def stream(tasks: Batches, count: int, steps: Sequence[Step]) -> Iterator[tuple[pa.Table, float]]:
    """Results in the order of finishing, each with the seconds since its actors took their first task."""
    dataset = _pipeline(tasks, count, steps)
    for parcels in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for rows in _unpack(parcels):
            yield rows, _longest_busy(parcels)


def quiet(dataset: Any) -> Any:
    """The data set, without Ray Data's own progress bars and log."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    return dataset


class _Actor:
    def __init__(self, start: Callable[[], Worker]) -> None:
        self.refusal: Exception | None = None
        self.first_task = math.inf
        gc.disable()  # it would walk what torch imports again and again
        try:
            self.worker = start()
        except (InputError, JobError) as error:
            self.refusal = error
        finally:
            gc.enable()

    def __call__(self, parcels: pa.Table) -> Iterator[pa.Table]:
        # Durations, not times, travel between nodes, whose clocks differ.
        self.first_task = min(self.first_task, time.monotonic() - _longest_busy(parcels))
        try:
            if self.refusal:
                raise self.refusal
            for rows in _unpack(parcels):
                results = self.worker(rows)
                for result in [results] if isinstance(results, pa.Table) else _gathered(results):
                    yield _pack(result, time.monotonic() - self.first_task)
        except (InputError, JobError) as error:
            yield _pack(error)  # as data, so that the user sees the message and not Ray's traceback
        except EngineDied:
            logging.exception("The engine died. Ray will restart this actor and retry its tasks.")
            os._exit(1)


def _gathered(results: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """All that is ready, in one table. Ray Data takes ten outputs a second from a task, and the worker
    must not wait for that."""
    ready: SimpleQueue[pa.Table | BaseException] = SimpleQueue()

    def work() -> None:
        try:
            for result in results:
                ready.put(result)
            ready.put(StopIteration())
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=work, daemon=True).start()
    while True:
        taken = [ready.get(), *(ready.get() for _ in range(ready.qsize()))]
        if tables := [item for item in taken if isinstance(item, pa.Table)]:
            yield concat(tables)
        if isinstance(taken[-1], StopIteration):
            return
        if isinstance(taken[-1], BaseException):
            raise taken[-1]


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


def _pipeline(tasks: Batches, count: int, steps: Sequence[Step]) -> Any:
    import ray.data  # a second that a dry run or a finished one need not spend

    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the only way to bound retries
    dataset = quiet(ray.data.from_blocks(_Parcels(tasks)))
    context = dataset.context
    context.target_max_block_size = 1  # else a task's output is held back until it ends
    context.execution_no_progress_timeout_s = -1  # one long trace can take an hour
    # By default a pool is full at 1.75 times its concurrency, so it would give GPUs back and never regrow.
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    context.max_consecutive_actor_init_deaths = 1
    for step in steps:
        size = min(step.pool.size, count)
        # Small jobs are spread over the pool, not taken whole by the first actor to start.
        concurrency = min(step.concurrency, math.ceil(count / size))
        dataset = dataset.map_batches(
            type(step.name, (_Actor,), {}),  # the class names the stage and its actors in the dashboard
            fn_constructor_args=(step.start,),
            batch_size=1,  # one parcel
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
