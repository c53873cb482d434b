"""What `correct` and `cascade` share: chosen answers stream through model actors, and are graded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.grading.grader import check_gold
from calib.sampling.options import load_chat
from calib.sampling.preview import first_prompt
from calib.storage import Location
from calib.traces.files import concat
from calib.traces.schema import write_parquet
from calib.verbal.report.routing import routing_section
from calib.verbal.routing import route
from calib.verbal.second_answers import Rephrase, SecondAnswers
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.redo import RedoSettings
from rayjobs.stages.answering import answering_step
from rayjobs.stages.graders import Grading
from rayjobs.stages.models import engine_config, engine_identity, engine_resources
from rayjobs.stages.prompting import second_answerer
from rayjobs.stages.sources import Survey, TraceSource, surveyed
from rayjobs.stages.stage import run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces, summarise


def redo(settings: RedoSettings, title: str, rephrase: Rephrase, required: Sequence[str] = ()) -> Outcome:
    source = Doubted(settings, {"required": ["question", "confidence", *required]}, rephrase)
    with surveyed(source, settings) as (reader, survey):
        config = engine_config(settings)
        grading, chat = Grading.check(settings, survey.graders.values()), load_chat(config)
        second, prompt = second_answerer(settings, config, chat)
        if settings.dry_run:
            shown = first_prompt(second, chat, survey.first)
            return planned(
                settings, **survey.plan, resources=engine_resources(config, settings), first_prompt=shown
            )

        model_step = partial(answering_step, settings, config, second.sample, second.answerer)
        with open_folder(settings, prompt | grading.resolved | engine_identity(config)) as folder:
            store = TraceStore(folder / "requests", key=["request_id"])
            steps, regrade = partial(grading.after, model_step, store), partial(grading.alone, store)
            ran = run_stage(reader, store, steps, settings.wait_minutes, regrade)
            groups = reader.call(Doubted.merge, store, folder / "traces" / "answers.parquet")
            summary, section = summarise(reader, store, survey) | ran, routing_section(title, groups)
            return finish_traces(folder, summary, settings.max_failed, "New answers", section, groups=groups)


@dataclass
class Doubted(TraceSource):
    """The requests for the least confident answers. Ranking them takes the whole table."""

    settings: RedoSettings
    rephrase: Rephrase

    @cached_property
    def chosen(self) -> SecondAnswers:
        settings, table = self.settings, concat(list(super().batches()))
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
        return SecondAnswers(table, self.rephrase, rule, settings.grader)

    def survey(self) -> Survey:
        survey = super().survey()
        survey.notes.extend(
            f"{dataset} does not name its grader, so new answers get `{grader}`. "
            "If the first ones had another, pass it as --grader."
            for dataset, grader in self.chosen.guessed_graders.items()
        )
        return survey

    def inspect(self, batch: pa.Table) -> None:
        for grader in batch["grader"].unique().to_pylist():
            check_gold(
                batch.filter(pc.equal(batch["grader"], grader)), grader, ", ".join(self.settings.inputs)
            )
            self.graders[grader] = grader

    def batches(self) -> Iterator[pa.Table]:
        return filter(len, [self.chosen.requests(self.settings.model)])

    def merge(self, store: TraceStore, target: Location) -> list[dict[str, Any]]:
        """Write the input with its new answers, and return each group's results."""
        answers = {row["request_id"]: row for row in store.read().to_pylist()}
        write_parquet(self.chosen.merged(answers, self.settings.model), target)
        return self.chosen.results(answers, self.settings.budgets)
