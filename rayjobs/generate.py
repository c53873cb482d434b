"""`generate`: questions stream through model actors and grading actors into traces."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.grading.grader import check_gold
from calib.questions.benchmarks import BENCHMARKS
from calib.questions.loading import QuestionSet
from calib.sampling.asking import Asking
from calib.sampling.rows import sample_rows
from calib.sampling.stopping import EVIDENCE, Stopping, savings
from calib.traces.schema import Status
from calib.voting.stopping import Adaptive, DeepConf
from rayjobs.cli.console import say
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime.resources import requested
from rayjobs.settings.generate import GenerateSettings
from rayjobs.stages.graders import Grading
from rayjobs.stages.models import (
    Work,
    engine_config,
    engine_identity,
    engine_pool,
    engine_step,
    rows_per_task,
)
from rayjobs.stages.pipeline import Step
from rayjobs.stages.prompting import question_sets, reasoning_prompt, sampling, verbal_plan
from rayjobs.stages.stage import missing_tasks, run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces

# An adaptive rule keeps about this many samples of a question in flight.
SAMPLES_IN_FLIGHT = 4


def run(settings: GenerateSettings) -> Outcome:
    sets = _with_graders(settings)
    config = engine_config(settings)
    grading = Grading.check(settings, {found.grader for found in sets}, settings.exact_answers)
    work: Work
    if settings.mode == "verbal":
        plan = verbal_plan(settings, config)
        prompt, work = asdict(plan.prompt), plan.sample
    else:
        reasoning = reasoning_prompt(settings)
        asking = Asking(reasoning.messages, sampling(settings), "", settings.seed, config.adapter is not None)
        prompt, work = asdict(reasoning), asking.sample
    if settings.stop == "deepconf" and config.engine == "openai":
        raise InputError(
            "--stop deepconf ends traces as they are written, which a server cannot. Use adaptive."
        )
    if settings.dry_run:
        samples = settings.samples * sum(len(found.table) for found in sets)
        return planned(settings, samples=samples, resources=requested(settings, config.tensor_parallel))

    resolved = {"prompt_text": prompt, **grading.resolved, **engine_identity(config)}
    with open_folder(settings, resolved) as folder:
        store = TraceStore(folder.location)
        rows = partial(sample_rows, settings.model, sets, settings.samples)
        total = store.check(rows())
        size = rows_per_task(settings.max_tokens)
        _grade_again(store, grading, size, total)
        tasks = missing_tasks(store, rows, size)
        if settings.stop:
            stopping = _stopping(settings, asking)
            work, size = stopping.sample, SAMPLES_IN_FLIGHT

            def tasks() -> Iterator[pa.Table]:
                stored = store.read(["dataset", "question_id", *EVIDENCE])
                return stopping.tasks(sample_rows(settings.model, sets, 1), stored)

        def model_step(gpus_taken: int) -> Step:
            return engine_step(
                "Generate", config, engine_pool(config, settings, gpus_taken=gpus_taken), work, size
            )

        steps = partial(grading.after, model_step, store, size)
        extra: dict[str, Any] = {"timing": run_stage(store, tasks, steps, total, settings.wait_minutes)}
        if settings.stop:
            drawn = store.read(["dataset", "question_id", "num_tokens", "finish_reason"])
            extra["stopping"] = savings(drawn, settings.samples)
        return finish_traces(folder, store, settings.max_failed, "Generated answers", **extra)


def _with_graders(settings: GenerateSettings) -> list[QuestionSet]:
    sets = [found._replace(grader=settings.grader or found.grader) for found in question_sets(settings)]
    for source, found in zip(settings.dataset, sets, strict=True):
        check_gold(found.table, found.grader, source)
        if source not in BENCHMARKS and found.table["gold"].null_count == len(found.table):
            say(f"Nothing will be graded: {source} has no gold column. To name one, pass --column gold=NAME.")
    return sets


def _stopping(settings: GenerateSettings, asking: Asking) -> Stopping:
    stopping = partial(Stopping, asking, window=settings.window, exact_answers=settings.exact_answers)
    if settings.stop == "adaptive":
        return stopping(partial(Adaptive, settings.samples, settings.consensus))
    options = settings.keep_pct, settings.consensus, settings.warm_up, settings.window
    return stopping(partial(DeepConf, settings.samples, *options))


def _grade_again(store: TraceStore, grading: Grading, size: int, total: int) -> None:
    """Answers whose grading failed are already paid for, so they are not generated again."""

    def rows() -> Iterator[pa.Table]:
        return (piece.filter(pc.field("status") == Status.GRADER_ERROR) for piece in store.failures())

    settings = grading.settings
    tasks = missing_tasks(store, rows, size)
    run_stage(
        store,
        tasks,
        lambda: [grading.step(store, size, settings.grader_workers)],
        total,
        settings.wait_minutes,
    )
