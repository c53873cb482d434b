"""`score`: answers that already exist stream through model actors, which give each a confidence."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import pyarrow as pa

from calib.engines.protocol import EngineConfig
from calib.errors import InputError
from calib.sampling.verbal import ConfidenceReader, Scorer
from calib.traces.readers import iter_traces
from calib.verbal.elicitation import trained_folder
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime.resources import requested
from rayjobs.settings.score import ScoreSettings
from rayjobs.stages.models import engine_config, engine_identity, engine_pool, engine_step
from rayjobs.stages.pipeline import Step
from rayjobs.stages.prompting import elicitation_of
from rayjobs.stages.stage import missing_tasks, remembered, run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces

ROWS_A_TASK = 128


def run(settings: ScoreSettings) -> Outcome:
    @remembered
    def rows() -> Iterator[pa.Table]:
        return iter_traces(
            settings.inputs,
            required=["question", "response"],
            rename=settings.column,
            confidence_scale=settings.confidence_scale,
            apart=(),
        )

    count = sum(map(len, rows()))
    if settings.base_url:
        raise InputError("score reads the logits of a model that it loads itself. Leave out --base-url.")
    config = engine_config(settings)
    if config.engine == "auto" and config.tensor_parallel == 1:
        config = replace(config, engine="transformers")
    elicitation = elicitation_of(settings, config)
    if settings.dry_run:
        return planned(settings, samples=count, resources=requested(settings, config.tensor_parallel))

    def steps() -> list[Step]:
        reader = ConfidenceReader(elicitation, _scorer(settings, config))
        return [engine_step("Score", config, engine_pool(config, settings), reader.read, ROWS_A_TASK)]

    with open_folder(settings, {"elicitation": asdict(elicitation), **engine_identity(config)}) as folder:
        store = TraceStore(folder.location, witness=("question", "response", "correct"))
        tasks = missing_tasks(store, rows, ROWS_A_TASK)
        run_stage(store, tasks, steps, store.check(rows()), settings.wait_minutes)
        return finish_traces(folder, store, settings.max_failed, "Scored answers")


def _scorer(settings: ScoreSettings, config: EngineConfig) -> Scorer:
    flags = {name: getattr(settings, name) for name in ("prompt", "scale", "readout")}
    overrides = tuple(f"{name} {value}" for name, value in flags.items() if value not in (None, "auto"))
    return Scorer(config.adapter, trained_folder(config.model), settings.model, overrides)
