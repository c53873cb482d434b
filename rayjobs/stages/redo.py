"""What `correct` and `cascade` share: chosen answers stream through model actors and grading actors."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import pyarrow as pa

from calib.engines.protocol import Engine, Sampling
from calib.errors import InputError
from calib.sampling.asking import Asking
from calib.traces.readers import read_traces
from calib.traces.schema import with_columns, write_parquet
from calib.verbal.prompts import STOP, strip_confidence
from calib.verbal.redoing import Redoing, Request
from calib.verbal.report.routing import routing_section
from calib.verbal.routing import route
from rayjobs.cli.console import say
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime.resources import requested
from rayjobs.settings.redo import RedoSettings
from rayjobs.stages.graders import Grading
from rayjobs.stages.models import engine_config, engine_identity, engine_pool, engine_step, rows_per_task
from rayjobs.stages.pipeline import Step
from rayjobs.stages.prompting import redo_prompt
from rayjobs.stages.stage import missing_tasks, run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces


def redo(settings: RedoSettings, title: str, request: Request, required: Sequence[str] = ()) -> Outcome:
    redoing = _choose(settings, request, required)
    requests = redoing.requests(settings.model)
    config = engine_config(settings)
    grading = Grading.check(settings, {row["grader"] for row in requests.to_pylist()})
    prompt = redo_prompt(settings, config)
    for dataset, grader in redoing.guessed_graders.items():
        say(
            f"{dataset} does not name its grader, so new answers get `{grader}`. "
            "If the first ones had another, pass it as --grader."
        )
    if settings.dry_run:
        return planned(settings, samples=len(requests), resources=requested(settings, config.tensor_parallel))

    sampling = Sampling(settings.max_tokens, settings.temperature, stop=STOP)
    messages = partial(prompt.messages, scale="percent")
    work = partial(_answer, Asking(messages, sampling, prompt.prefill, settings.seed, bool(config.adapter)))
    size = rows_per_task(settings.max_tokens)

    def model_step(gpus_taken: int) -> Step:
        return engine_step(
            settings.job.capitalize(),
            config,
            engine_pool(config, settings, gpus_taken=gpus_taken),
            work,
            size,
        )

    resolved = {"prompt_text": asdict(prompt), **grading.resolved, **engine_identity(config)}
    with open_folder(settings, resolved) as folder:
        store = TraceStore(folder / "requests", key=["request_id"])
        tasks, total = missing_tasks(store, lambda: [requests], size), store.check([requests])
        run_stage(store, tasks, lambda: grading.after(model_step, store, size), total, settings.wait_minutes)
        answers = {row["request_id"]: row for row in store.read().to_pylist()}
        write_parquet(redoing.merged(answers, settings.model), folder / "traces" / "answers.parquet")
        groups = redoing.results(answers, settings.budgets)
        section = routing_section(title, groups)
        return finish_traces(folder, store, settings.max_failed, "New answers", section, groups=groups)


def _choose(settings: RedoSettings, request: Request, required: Sequence[str]) -> Redoing:
    table = read_traces(
        settings.inputs,
        required=["question", "confidence", *required],
        rename=settings.column,
        confidence_scale=settings.confidence_scale,
    )
    if table["confidence"].null_count == len(table):
        raise InputError(
            f"No answer in {', '.join(settings.inputs)} has a confidence. Run `calib score` first."
        )
    rule = partial(
        route,
        threshold=settings.threshold,
        budget=max(settings.budgets, default=None),
        baseline=settings.baseline,
        seed=settings.seed,
    )
    return Redoing(table, request, rule, settings.grader)


def _answer(asking: Asking, engine: Engine, rows: pa.Table) -> pa.Table:
    """The model sees the request; the grader, afterwards, the question."""
    answered = asking.sample(engine, with_columns(rows, question=rows["request"]))
    responses = [text and strip_confidence(text) for text in answered["response"].to_pylist()]
    return with_columns(answered, question=rows["question"], response=responses)
