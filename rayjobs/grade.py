"""`grade`: existing responses stream through grading actors into traces."""

from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.grading.grader import GRADED_COLUMNS, check_gold
from calib.questions.defaults import choose_grader, stored_grader
from calib.traces.schema import KEY, with_columns
from calib.traces.scorers import SCORER_KEY
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.grade import GradeSettings
from rayjobs.stages.graders import Grading
from rayjobs.stages.sources import TraceSource, graders_so_far, surveyed
from rayjobs.stages.stage import run_here, run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.stored import StoredRows
from rayjobs.stages.summary import finish_traces, summarise

MOST_ROWS_WITHOUT_RAY = 5000


def run(settings: GradeSettings) -> Outcome:
    with surveyed(Responses(settings, {"required": ["gold"], "uses": GRADED_COLUMNS}), settings) as (
        reader,
        survey,
    ):
        grading = Grading.check(settings, survey.graders.values(), settings.exact_answers)
        if settings.dry_run:
            return planned(
                settings, **survey.plan, graders=survey.graders, resources={"each_worker": {"CPU": 1}}
            )

        with open_folder(settings, grading.resolved) as folder:
            store = TraceStore(folder.location, (*KEY, *SCORER_KEY))
            wants_workers = grading.judge or settings.grader_workers or settings.workers
            if wants_workers or survey.rows > MOST_ROWS_WITHOUT_RAY:
                ran = run_stage(
                    reader, store, partial(grading.alone, store, settings.workers), settings.wait_minutes
                )
            else:
                ran = run_here(reader, store, grading.start())
            summary = summarise(reader, store, survey) | ran
            return finish_traces(folder, summary, settings.max_failed, "Graded answers")


class Responses(TraceSource):
    """Each data set's grader is the setting, else its rows' own, else the one that suits its gold."""

    settings: GradeSettings

    @cached_property
    def _earlier_graders(self) -> dict[str, str]:
        return graders_so_far(self.settings)

    def inspect(self, batch: pa.Table) -> None:
        if not {"response", "answer"} & set(batch.column_names):
            raise InputError(
                "The input has no response or answer column. Name it with --column response=NAME."
            )
        for name in batch["dataset"].unique().to_pylist():
            rows = batch.filter(pc.equal(batch["dataset"], name))
            if name not in self.graders:
                named = self.settings.grader or stored_grader(rows) or self._earlier_graders.get(name)
                self.graders[name] = named or choose_grader(rows)
            check_gold(rows, self.graders[name], name)

    def missing(self, batch: pa.Table, stored: StoredRows) -> pa.Table:
        rows, graders = stored.missing(batch), pa.array(list(self.graders.values()))
        return with_columns(
            rows, grader=graders.take(pc.index_in(rows["dataset"], pa.array(list(self.graders))))
        )

    def outputs(self, batch: pa.Table) -> set[str]:
        return {"correct", "status", "grader", *["answer"] * ("response" in batch.column_names)}
