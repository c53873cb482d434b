"""How a stage grows with more actors, and how many GPUs its driver could feed."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Figure, sample_data
from calib.storage import Location
from rayjobs.runtime import connect
from rayjobs.runtime.resources import Pool
from rayjobs.stages.reader import Reader
from rayjobs.stages.sources import Source
from rayjobs.stages.stage import run_stage
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import TraceStore

ACTORS, SEATS = 32, 8
MEAN_TRACE_SECONDS = 1.0
TRACES_PER_ACTOR = 400


class Waits(Source):
    def __init__(self, seconds: np.ndarray) -> None:
        super().__init__()
        self.seconds = seconds

    def batches(self) -> Iterator[pa.Table]:
        yield pa.table({"sample": np.arange(len(self.seconds)), "seconds": self.seconds})


def run() -> Iterator[Figure]:
    lengths = pq.read_table(sample_data() / "voting/aime2024_answers.parquet")["num_tokens"].to_numpy()
    seconds = np.random.default_rng(0).permutation(lengths / lengths.mean() * MEAN_TRACE_SECONDS)
    with connect():
        # The work grows with the actors, as a fixed job's longest trace would bound any scheduler.
        (one, _, _), (many, _, _) = (_wait(seconds[: size * TRACES_PER_ACTOR], size) for size in (1, ACTORS))
        yield Figure(
            f"{ACTORS} actors that only wait: traces under way", many, "", ACTORS * one, target="0.9x"
        )
        (_, few_cpu, few), (_, cpu, shards) = (_wait(np.zeros(rows), 1, 1) for rows in (50, 499))
        yield Figure("the driver's processor time for a shard", 1000 * (cpu - few_cpu) / (shards - few), "ms")


def _wait(seconds: np.ndarray, actors: int, most_per_shard: int = 128) -> tuple[float, float, int]:
    """The mean number of traces under way, the driver's processor time, and the number of shards."""
    with tempfile.TemporaryDirectory() as out:
        start = partial(_start, Path(out), actors)
        step = Step("Wait", start, Pool(actors, cpus=0), SEATS + 1, 1, most_per_shard)
        store, began = TraceStore(Location.of(out)), time.process_time()
        timing = run_stage(Reader(Waits(seconds)), store, lambda: [step], 1)["timing"]
        cpu = time.process_time() - began
        return seconds.sum() / timing["working_seconds"], cpu, len(store.traces.files())


def _start(folder: Path, actors: int) -> Worker:
    """All begin together, as on nodes of their own: here they would start one after another."""
    tempfile.mkstemp(".up", dir=folder)
    while len(list(folder.glob("*.up"))) < actors:
        time.sleep(0.2)
    seats = ThreadPoolExecutor(SEATS)
    return Worker(lambda rows: seats.submit(time.sleep, rows["seconds"][0].as_py()).result() or rows)
