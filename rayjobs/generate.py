"""`generate`: questions stream through model actors, which answer and grade them, into traces."""

from functools import partial

from calib.grading.grader import check_gold
from calib.questions.benchmarks import BENCHMARKS
from calib.questions.loading import QuestionSet
from calib.sampling.answers import Answerer
from calib.sampling.options import load_chat
from calib.sampling.preview import first_prompt
from calib.sampling.stopping import SAVINGS_COLUMNS, Stopping, engine_for, savings
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.generate import GenerateSettings
from rayjobs.stages.answering import answering_step
from rayjobs.stages.graders import Grading
from rayjobs.stages.models import engine_config, engine_identity, engine_resources
from rayjobs.stages.prompting import first_answerer, with_signals
from rayjobs.stages.signals import summarise_signals, with_comparison
from rayjobs.stages.sources import QuestionSource, graders_so_far, surveyed
from rayjobs.stages.stage import run_stage
from rayjobs.stages.step import Step
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces, summarise

STOPPING_OPTIONS = {"stop", "samples", "consensus", "lanes", "keep_pct", "warm_up", "window", "exact_answers"}


def run(settings: GenerateSettings) -> Outcome:
    config = engine_for(engine_config(settings), settings.stop)
    chat = load_chat(config)
    answerer, prompt = first_answerer(settings, config, chat)
    signals, answerer = with_signals(settings, config, answerer, prompt)
    if signals:
        config, prompt = signals.config or config, prompt | signals.resolved
    stopping = None
    if settings.stop and isinstance(answerer, Answerer):
        stopping = Stopping.from_options(answerer, **settings.model_dump(include=STOPPING_OPTIONS))

    source = GradedQuestions(
        settings, settings.model, settings.samples, stopping, notes=list(signals.notes if signals else ())
    )
    with surveyed(source, settings) as (reader, survey):
        grading = Grading.check(settings, survey.graders.values(), settings.exact_answers)
        if settings.dry_run:
            shown = first_prompt(answerer, chat, survey.first)
            return planned(
                settings, **survey.plan, resources=engine_resources(config, settings), first_prompt=shown
            )

        model_step = partial(
            answering_step, settings, config, stopping or answerer.sample, answerer, signals=signals
        )
        with open_folder(settings, prompt | grading.resolved | engine_identity(config)) as folder:
            store = TraceStore(folder.location)

            def steps(gpus_taken: int) -> list[Step]:
                return grading.after(lambda judges: model_step(judges + gpus_taken), store)

            ran = run_stage(
                reader,
                store,
                partial(with_comparison, settings, signals, steps),
                settings.wait_minutes,
                partial(with_comparison, settings, signals, lambda _: grading.alone(store)),
            )
            ran |= summarise_signals(signals, reader, store)
            if stopping:
                ran["stopping"] = reader.call(
                    lambda _: savings(store.pieces(SAVINGS_COLUMNS), settings.samples)
                )
            summary = summarise(reader, store, survey) | ran
            return finish_traces(folder, summary, settings.max_failed, "Generated answers")


class GradedQuestions(QuestionSource):
    settings: GenerateSettings

    def load(self, source: str) -> QuestionSet:
        found = super().load(source)
        earlier = graders_so_far(self.settings).get(found.name)
        found = found._replace(grader=self.settings.grader or earlier or found.grader)
        check_gold(found.table, found.grader, source)
        if source not in BENCHMARKS and found.table["gold"].null_count == len(found.table):
            self.notes.append(
                f"Nothing will be graded: {source} has no gold column. To name one, pass --column gold=NAME."
            )
        has_chats = "messages" in found.table.column_names and found.table["messages"].null_count < len(
            found.table
        )
        if has_chats and (self.settings.prompt or self.settings.examples):
            self.notes.append(
                f"The conversations of {source} are answered as they stand, without --prompt or --examples."
            )
        return found
