"""One pool of a stage: what its actors do, and how much work each should hold."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from rayjobs.runtime.resources import Pool

MOST_SHARDS_IN_HAND = 64
# A shard holds its place until its longest trace ends, so an actor holds more work than fills it.
RESERVE = 3
MOST_BATCHES_PER_SHARD = 128  # a shard's piece is written anew at each save
SHARDS_PER_ACTOR = 500  # beyond this they grow instead, since Ray Data lists them all before it starts


@dataclass(frozen=True)
class Worker:
    """`work` turns rows into finished rows, all at once or as they come."""

    work: Callable[[pa.Table], pa.Table | Iterator[pa.Table]]
    engine: Any = None  # asked for its progress and its facts

    def __call__(self, rows: pa.Table) -> Iterator[pa.Table]:
        results = self.work(rows)
        return iter([results]) if isinstance(results, pa.Table) else results


@dataclass(frozen=True)
class Step:
    """Each actor calls `start` once, and gives its worker `batch_rows` rows on `concurrency` threads."""

    name: str
    start: Callable[[], Worker]
    pool: Pool
    concurrency: int = 1
    batch_rows: int = 1
    most_batches_per_shard: int = MOST_BATCHES_PER_SHARD
    # From a shard's rows and those that are saved, what is left to do. By default, the missing keys.
    remaining: Callable[[pa.Table, pa.Table], pa.Table] | None = None

    @property
    def shards_in_hand(self) -> int:
        """Several, so that the next shard's rows fill the engine while this one's longest traces end."""
        return max(2, min(self.concurrency // 2, MOST_SHARDS_IN_HAND))

    def shard_rows(self, left: int, total: int) -> int:
        """Large shards cost the driver little, and small ones at the end let all actors finish together."""
        places = self.pool.size * self.shards_in_hand * self.batch_rows
        fills_actor = math.ceil(RESERVE * self.concurrency / self.shards_in_hand)
        # Work that comes in large batches is quick, and many actors would outrun the driver on small shards.
        spares_driver = self.pool.size * self.batch_rows // 256
        least = min(max(fills_actor, spares_driver), math.ceil(total / places))
        batches = max(left // (2 * places), least)
        most = max(
            self.most_batches_per_shard, total // (self.pool.size * self.batch_rows * SHARDS_PER_ACTOR)
        )
        return self.batch_rows * min(batches, most)

    def then(self, start: Callable[[], Worker]) -> Self:
        """The same step, whose actors also pass their results through a second worker."""
        return replace(self, start=partial(_start_both, self.start, start))


def _start_both(start_first: Callable[[], Worker], start_second: Callable[[], Worker]) -> Worker:
    first, second = start_first(), start_second()
    return Worker(lambda rows: (done for result in first(rows) for done in second(result)), first.engine)
