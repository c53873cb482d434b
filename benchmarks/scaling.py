"""How `generate` grows: with more actors, and with more questions."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Figure, sample_data
from calib.engines.protocol import Completion, EngineConfig, Request, Sampling
from calib.questions.loading import QuestionSet
from calib.sampling.asking import Asking
from calib.sampling.reasoning import ReasoningPrompt
from calib.sampling.rows import sample_rows
from calib.storage import Location
from rayjobs.runtime import connect
from rayjobs.runtime.resources import Pool
from rayjobs.stages.models import engine_step
from rayjobs.stages.stage import missing_tasks, run_stage
from rayjobs.stages.store import TraceStore

BATCH = 8
MEAN_TRACE_SECONDS = 1.0
TRACES_AN_ACTOR = 400
# VmHWM, because getrusage's peak is inherited from the parent process.
MEASURED_JOB = (
    "import sys; from rayjobs.cli.main import main; assert main(sys.argv[1:]) == 0; "
    "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024)"
)


class WaitingEngine:
    """Runs `BATCH` requests at once, each for as long as a real trace of the sample data is long."""

    def __init__(self, seconds: np.ndarray) -> None:
        self.seconds, self.slots = seconds, ThreadPoolExecutor(BATCH)

    def submit(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        return [self.slots.submit(self._wait, request) for request in requests]

    def close(self) -> None:
        self.slots.shutdown()

    def _wait(self, request: Request) -> Completion:
        time.sleep(wait := self.seconds[request.seed % len(self.seconds)])
        return Completion("", round(1000 * wait), finish_reason="stop")


def run() -> list[Figure]:
    lengths = pq.read_table(sample_data() / "voting/aime2024_answers.parquet")["num_tokens"].to_numpy()
    with connect():
        one, eight = (
            _tokens_a_second(actors, lengths / lengths.mean() * MEAN_TRACE_SECONDS) for actors in (1, 8)
        )
    (small_seconds, small_memory), (seconds, memory) = _job_cost(2_000), _job_cost(20_000)
    return [
        Figure("8 actors that only wait, against 8 times one", eight, "tokens/s", 8 * one, target="0.9x"),
        Figure("20,000 questions against 2,000: time", seconds, "s", small_seconds, target="at most 11x"),
        Figure(
            "20,000 questions against 2,000: driver's memory",
            memory,
            "MB",
            small_memory,
            target="at most 1.5x",
        ),
    ]


def _tokens_a_second(actors: int, seconds: np.ndarray) -> float:
    """The work grows with the actors, as a fixed job's longest trace would bound any scheduler."""
    names = [f"q{number}" for number in range(actors * TRACES_AN_ACTOR // 16)]
    sets = [QuestionSet("set", "math", pa.table({"question_id": names, "question": names}))]
    asking = Asking(ReasoningPrompt().messages, Sampling(64_000))
    step = engine_step("Wait", EngineConfig("none", max_batch=BATCH), Pool(actors, cpus=0), asking.sample, 1)
    step.start = lambda: partial(asking.sample, WaitingEngine(seconds))
    with tempfile.TemporaryDirectory() as out:
        store = TraceStore(Location.of(out))
        tasks = missing_tasks(store, partial(sample_rows, "none", sets, 16), 1)
        timing = run_stage(store, tasks, lambda: [step], actors * TRACES_AN_ACTOR, 1)
        return store.read()["num_tokens"].to_numpy().sum() / timing["working_seconds"]


def _job_cost(questions: int) -> tuple[float, float]:
    """Seconds and the driver's megabytes, on a model so small that the job's own cost shows."""
    with tempfile.TemporaryDirectory() as folder:
        rows = (
            {"question": f"Ann has {number} cups . How many ?", "gold": str(number)}
            for number in range(questions)
        )
        Path(folder, "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
        model = sample_data() / "sts/dspark-tiny/target"
        job = [
            "generate",
            "--model",
            str(model),
            "--dataset",
            f"{folder}/q.jsonl",
            "--engine",
            "transformers",
        ]
        job += ["--mode", "reasoning", "--samples", "1", "--max-tokens", "4"]
        start = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-c", MEASURED_JOB, *job, "--out", f"{folder}/run"]
        )
        return time.perf_counter() - start, float(printed.split()[-1])
