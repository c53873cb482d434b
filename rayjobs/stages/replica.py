"""An actor of a stage: it reads shards, works on them, and writes their pieces."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import pyarrow as pa
import ray

from calib.errors import EngineDied, JobError
from calib.storage import Location
from calib.traces.files import concat
from rayjobs.runtime.errors import as_row, attempt, from_row, unwrap
from rayjobs.runtime.imports import paused_collection
from rayjobs.stages.monitor import BEAT_SECONDS, Activity
from rayjobs.stages.shards import Attempt, Shard
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import read_piece

LONGEST_PAUSE_SECONDS = 300  # before a place that keeps failing is tried again


class Assignment(NamedTuple):
    step: Step
    attempt: Attempt
    is_first: bool
    is_last: bool
    save_seconds: float
    monitor: Any


class Task(NamedTuple):
    """What passes from step to step, and at last to the driver."""

    shard: Shard
    facts: dict[str, Any]  # what the engines say of how they ran


class Replica:
    def __init__(self, assignment: Assignment) -> None:
        self.step, self.attempt, self.is_first, self.is_last, self.save_seconds, self.monitor = assignment
        self.name, self.activity, self.lock = uuid.uuid4().hex, Activity(), threading.Lock()
        self.threads = ThreadPoolExecutor(self.step.concurrency)
        self.is_stopping = self.has_died = False
        self.first_task = threading.Event()
        self.worker = self._start()
        if isinstance(self.worker, Worker):
            threading.Thread(target=self._keep_reporting, args=(self.worker.engine,), daemon=True).start()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        self._count(open_shards=1)
        try:
            outcome = attempt(lambda: self._run(unwrap(self.worker), from_row(row)))
        except EngineDied:
            logging.exception("The engine died. Ray will restart this actor and retry its tasks.")
            self.has_died = self.is_stopping = True
        finally:
            self._count(open_shards=-1)
        if self.has_died:
            threading.Event().wait()  # the process ends once its other shards are saved
        return as_row(outcome)

    def _start(self) -> Worker | Exception:
        """The worker, or why the job must end. A replica that the job can do without ends only itself."""
        place = f"{ray.get_runtime_context().get_node_id()} {ray.get_gpu_ids()}"
        if refusal := ray.get(self.monitor.loading.remote(self.step.name, place)):
            return refusal
        try:
            with paused_collection():
                worker = attempt(self.step.start)
        except Exception as error:
            logging.exception("A replica did not start.")
            worker = JobError(f"{self.step.name} did not start. {type(error).__name__}: {error}")
        if isinstance(worker, Worker):
            self.monitor.loaded.remote(self.step.name, place, self.name)
        elif failures := ray.get(self.monitor.failed.remote(self.step.name, place, worker)):
            time.sleep(min(4**failures - 4, LONGEST_PAUSE_SECONDS))
            os._exit(1)  # Ray starts it again, with nothing left of this try
        return worker

    def _run(self, worker: Worker, task: Task) -> Task:
        shard, piece = task.shard, self.attempt.piece(task.shard, finished=self.is_last)
        rows = (
            self.attempt.read(shard)
            if self.is_first
            else read_piece(self.attempt.piece(shard, finished=False))
        )
        done = []
        if piece.exists():  # from an earlier run of this task
            done.append(read_piece(piece))
            rows = (self.step.remaining or self.attempt.store.without)(rows, done[0])
        saved, due = len(done), time.monotonic() + self.save_seconds
        try:
            for result in self._results(worker, rows):
                if result is not None:
                    done.append(result)
                    self._count(rows=len(result))
                if len(done) > saved and time.monotonic() > due:
                    saved = len(done) if self._try_saving(done, piece) else saved
                    due = time.monotonic() + self.save_seconds
        finally:
            if len(done) > saved:
                self.attempt.save(concat(done), piece)
        return Task(shard, task.facts | (getattr(worker.engine, "facts", {}) if self.is_first else {}))

    def _results(self, worker: Worker, rows: pa.Table) -> Iterator[pa.Table | None]:
        """Rows as they finish, and None now and then, since the next may be an hour away."""
        ready: SimpleQueue[pa.Table | Future] = SimpleQueue()

        def work(batch: pa.Table) -> None:
            if not self.is_stopping:
                for result in worker(batch):
                    ready.put(result)

        starts = range(0, len(rows), self.step.batch_rows)
        for start in starts:
            self.threads.submit(work, rows.slice(start, self.step.batch_rows)).add_done_callback(ready.put)
        batches = len(starts)
        while batches and not (self.is_stopping and ready.empty()):
            item = None
            with suppress(Empty):
                item = ready.get(timeout=min(BEAT_SECONDS, self.save_seconds))
            if isinstance(item, Future):
                batches -= 1
                item.result()
            else:
                yield item
        if self.is_stopping:
            raise JobError("The job was stopped.")

    def _try_saving(self, done: list[pa.Table], piece: Location) -> bool:
        try:
            self.attempt.save(concat(done), piece)
        except OSError as error:
            logging.warning("Could not save, and will try again: %s", error)
            return False
        return True

    def _count(self, rows: int = 0, open_shards: int = 0) -> None:
        with self.lock:
            self.activity.rows += rows
            self.activity.open_shards += open_shards
        self.first_task.set()

    def _keep_reporting(self, engine: Any) -> None:
        self.first_task.wait(BEAT_SECONDS)
        while True:
            activity = self.activity
            if engine:
                activity.in_flight, activity.tokens = engine.progress()
            activity.stopped = self.is_stopping and not activity.open_shards
            if activity.stopped and self.has_died:
                os._exit(1)
            try:
                # Not `ray.get`: in a thread of our own, it can fail a fatal check in Ray's core.
                if self.monitor.beat.remote(self.step.name, self.name, activity).future().result():
                    self.is_stopping = True
            except ray.exceptions.ActorUnavailableError:
                logging.debug("A report was lost on the network. The next one says the same.")
            except ray.exceptions.RayError:  # the stage is over
                self.is_stopping = True
                return
            (time.sleep if self.first_task.is_set() else self.first_task.wait)(BEAT_SECONDS)
