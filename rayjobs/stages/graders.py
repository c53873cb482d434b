"""The pool of grading actors, for every job that marks answers."""

import math
import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from calib.engines.protocol import Engine, EngineConfig
from calib.grading.grader import Grader, Row, kept_verdicts
from rayjobs.runtime.resources import Pool, light_pool
from rayjobs.settings.grade import GraderSettings
from rayjobs.stages.models import checked, engine_identity, engine_pool, engine_step
from rayjobs.stages.pipeline import Step
from rayjobs.stages.store import TraceStore

MODEL_WORKERS_A_GRADER = 4
THREADS = 4  # so that one slow check does not hold up the rest


@dataclass(frozen=True)
class Grading:
    """Rows name their own grader, in the `grader` column."""

    settings: GraderSettings
    judge: EngineConfig | None
    exact_answers: bool = False

    @classmethod
    def check(
        cls, settings: GraderSettings, graders: Collection[str], exact_answers: bool = False
    ) -> "Grading":
        """Find the judge, if one of `graders` is that."""
        if "judge" not in graders:
            return cls(settings, None, exact_answers)
        judge = EngineConfig(
            settings.judge_model or os.environ.get("OPENAI_DEPLOYMENT_NAME") or "gpt-4o",
            settings.judge_engine if settings.judge_model else "openai",
            max_batch=0,
            tensor_parallel=settings.judge_tensor_parallel,
            trust_remote_code=settings.trust_remote_code,
            base_url=settings.judge_base_url,
            template_args=settings.judge_template_args,
        )
        return cls(settings, checked(judge), exact_answers)

    @property
    def resolved(self) -> dict[str, Any]:
        """For the run folder: the environment may name the judge, and another judge gives other labels."""
        return {"judge": {"model": self.judge.model, **engine_identity(self.judge)}} if self.judge else {}

    def after(self, first: Callable[[int], Step], store: TraceStore, rows_a_task: int) -> list[Step]:
        """A model's step, made by `first(gpus_taken)` from the GPUs that the judge leaves, and then ours."""
        if self.judge:
            ours = self.step(store, rows_a_task, self.settings.grader_workers or 1)
            model = first(ours.pool.size * ours.pool.gpus)
            if not ours.pool.gpus:
                ours.pool = replace(ours.pool, cpus=light_pool(1, beside=model.pool).cpus)
            return [model, ours]
        model = first(0)
        size = self.settings.grader_workers or math.ceil(model.pool.size / MODEL_WORKERS_A_GRADER)
        return [model, self.step(store, rows_a_task, size, beside=model.pool)]

    def step(
        self, store: TraceStore, rows_a_task: int, workers: int | None, beside: Pool | None = None
    ) -> Step:
        if not self.judge:
            return Step("Grade", self.start, light_pool(workers, beside=beside), THREADS)
        judged = (piece for piece in store.pieces([*Row._fields, "grader"]) if "grader" in piece.column_names)
        verdicts: dict[str, bool] = {}
        for piece in judged:
            verdicts |= kept_verdicts(piece.filter(pc.field("grader") == "judge"))
        pool = engine_pool(self.judge, self.settings.model_copy(update={"workers": workers}))
        return engine_step("Judge", self.judge, pool, self._graders(verdicts=verdicts), rows_a_task)

    def start(self) -> Callable[[pa.Table], pa.Table]:
        """The worker for rows that need no judge."""
        return partial(self._graders(), None)

    def _graders(self, **options: Any) -> "_Graders":
        return _Graders(
            options | {"exact_answers": self.exact_answers, "timeout": self.settings.grader_timeout}
        )


class _Graders:
    """Starts each grader when a row first asks for it."""

    lock = threading.Lock()

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.started: dict[str, Grader] = {}

    def __call__(self, engine: Engine | None, rows: pa.Table) -> pa.Table:
        graded = []
        for name in rows["grader"].unique().to_pylist():
            with self.lock:
                if name not in self.started:
                    self.started[name] = Grader(name, engine=engine, **self.options)
            graded.append(self.started[name].grade(rows.filter(pc.equal(rows["grader"], name))))
        return pa.concat_tables(graded)
