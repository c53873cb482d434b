"""What training's workers have to say, for whoever follows it.

`train.report` would hold every step until the controller's next poll, so this is an actor of our own.
"""

from collections.abc import Callable, Iterator
from typing import Any

import ray

Metrics = dict[str, Any]

POLL_SECONDS = 0.2


class TrainingLog:
    def __init__(self) -> None:
        self.entries: list[Metrics] = []
        self.error: Exception | None = None

    def add(self, metrics: Metrics) -> Exception | None:
        """Note a step or an epoch, and learn whether training is to stop."""
        self.entries.append(metrics)
        return self.error

    def since(self, start: int) -> list[Metrics]:
        return self.entries[start:]

    def stop(self, error: Exception) -> None:
        """End the training with this error, unless it has one already."""
        self.error = self.error or error

    def stopped_by(self) -> Exception | None:
        return self.error


def start_log(node: dict[str, str]) -> Any:
    """On the driver's node, which outlives workers, and outside any placement group."""
    return ray.remote(num_cpus=0, label_selector=node, scheduling_strategy="DEFAULT")(TrainingLog).remote()


def follow(log: Any, ends_within: Callable[[float], bool]) -> Iterator[Metrics]:
    """Every entry as it comes. `ends_within(seconds)` waits that long for the training's end."""
    seen, has_ended = 0, False
    while not has_ended:
        has_ended = ends_within(POLL_SECONDS)
        entries = ray.get(log.since.remote(seen))
        seen += len(entries)
        yield from entries
