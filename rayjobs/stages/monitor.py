"""One small actor that hears from a stage's replicas, so that the driver need not."""

import time
from collections import Counter
from dataclasses import dataclass, field

from calib.errors import InputError, JobError

BEAT_SECONDS = 1.0
MOST_TRIES = 10  # in one place while no replica runs; the pauses between them come to half an hour
SILENT_SECONDS = 60  # after which a replica counts as lost


@dataclass
class Activity:
    """What one replica has done and is doing, or the sum of several."""

    rows: int = 0
    tokens: int = 0
    in_flight: int = 0
    open_shards: int = 0
    stopped: bool = False


@dataclass
class _Replicas:
    """Of one step. A place is a node with its GPUs."""

    size: int
    beats: dict[str, tuple[float, Activity]] = field(default_factory=dict)
    loading: Counter[str] = field(default_factory=Counter)  # by place
    failures: Counter[str] = field(default_factory=Counter)  # by place, since a replica last started

    def heard(self, seconds: float = SILENT_SECONDS) -> list[Activity]:
        return [activity for at, activity in self.beats.values() if time.monotonic() - at < seconds]


class StageMonitor:
    def __init__(self, sizes: dict[str, int]) -> None:
        self.steps = {name: _Replicas(size) for name, size in sizes.items()}
        self.stopping = False
        self.first_task: float | None = None
        self.warnings: list[str] = []

    def loading(self, step: str, place: str) -> Exception | None:
        """A replica begins to load. Returns an error if it should not try."""
        replicas = self.steps[step]
        replicas.loading[place] += 1
        if replicas.loading[place] <= replicas.size:
            return None
        # More than can be loading at once: the last one died without a word.
        error = JobError("Its process ended while it loaded the model. The node may be short of memory.")
        return None if self.failed(step, place, error) else error

    def failed(self, step: str, place: str, error: Exception) -> int:
        """How often loading has failed in that place, or 0 to give up: no replica runs, and none will."""
        replicas = self.steps[step]
        replicas.loading[place] -= 1
        replicas.failures[place] += 1
        is_chance = replicas.size > 1 or not isinstance(error, InputError)
        # A place that was lost while it loaded stays untried, so the others are not waited for without end.
        untried = (+replicas.loading).keys() - replicas.failures.keys() and replicas.failures[
            place
        ] < MOST_TRIES
        if self.stopping or not (
            replicas.heard() or untried or (is_chance and replicas.failures.total() < 2)
        ):
            return 0
        if replicas.failures[place] == 1:
            self.warnings.append(f"A replica of {step} did not start, and will be tried again. {error}")
        return replicas.failures[place]

    def loaded(self, step: str, place: str, replica: str) -> None:
        self.steps[step].loading[place] -= 1
        self.steps[step].failures.clear()
        self.beat(step, replica, Activity())

    def beat(self, step: str, replica: str, activity: Activity) -> bool:
        """Returns whether the replica should save and stop."""
        self.steps[step].beats[replica] = time.monotonic(), activity
        if self.first_task is None and (activity.open_shards or activity.rows):
            self.first_task = time.monotonic()
        return self.stopping

    def report(self, step: str) -> tuple[Activity, list[str]]:
        """The step's sums, and the warnings since the last report."""
        ever = [activity for _, activity in self.steps[step].beats.values()]
        in_flight = sum(activity.in_flight for activity in self.steps[step].heard())
        warnings, self.warnings = self.warnings, []
        return Activity(sum(one.rows for one in ever), sum(one.tokens for one in ever), in_flight), warnings

    def working_seconds(self) -> float:
        return time.monotonic() - (self.first_task or time.monotonic())

    def stop(self) -> bool:
        """Returns whether all have saved."""
        self.stopping = True
        return all(one.stopped for step in self.steps.values() for one in step.heard(5 * BEAT_SECONDS))
