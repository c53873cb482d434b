"""`score`: answers that already exist stream through model actors, which give each a confidence."""

from dataclasses import asdict

import pyarrow as pa

from calib.engines.registry import Ability, require
from calib.sampling.options import confidence_reader, load_chat
from calib.sampling.preview import first_prompt
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.score import ScoreSettings
from rayjobs.stages.models import engine_config, engine_identity, engine_pool, engine_resources, engine_step
from rayjobs.stages.sources import TraceSource, surveyed
from rayjobs.stages.stage import run_stage
from rayjobs.stages.step import Step
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces, summarise

ROWS_PER_BATCH = 128
OUTPUTS = {"confidence", "confidence_mean", "confidence_stated", "level_mass", "scorer", "adapter", "status"}


def run(settings: ScoreSettings) -> Outcome:
    source = Answers(
        settings, {"required": ["question", "response"], "uses": ["messages", "context"], "apart": ()}
    )
    with surveyed(source, settings) as (reader, survey):
        config = require(engine_config(settings), Ability.READS_ANY_TOKEN, "score")
        chat = load_chat(config)
        assert chat
        scoring = confidence_reader(
            config, chat, **settings.model_dump(include={"prompt", "scale", "readout"})
        )
        if settings.dry_run:
            shown = first_prompt(scoring.elicitation, chat, survey.first)
            return planned(
                settings, **survey.plan, resources=engine_resources(config, settings), first_prompt=shown
            )

        def steps() -> list[Step]:
            pool = engine_pool(config, settings)
            return [
                engine_step(
                    "Score", config, pool, scoring.read, ROWS_PER_BATCH, prefer=Ability.MATCHES_TRAINING
                )
            ]

        with open_folder(
            settings, {"elicitation": asdict(scoring.elicitation), **engine_identity(config)}
        ) as folder:
            store = TraceStore(folder.location)
            ran = run_stage(reader, store, steps, settings.wait_minutes)
            return finish_traces(
                folder, summarise(reader, store, survey) | ran, settings.max_failed, "Scored answers"
            )


class Answers(TraceSource):
    def outputs(self, batch: pa.Table) -> set[str]:
        return OUTPUTS
