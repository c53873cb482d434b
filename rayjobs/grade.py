"""`grade`: existing responses stream through grading actors into traces."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.grading.grader import GRADERS, check_gold
from calib.questions.defaults import choose_grader
from calib.traces.readers import iter_traces
from calib.traces.schema import KEY, with_columns
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.settings.grade import GradeSettings
from rayjobs.stages.graders import Grading
from rayjobs.stages.models import MOST_ROWS_A_TASK
from rayjobs.stages.stage import missing_tasks, remembered, run_on_driver, run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces

MOST_ROWS_ON_DRIVER = 5000


def run(settings: GradeSettings) -> Outcome:
    @remembered
    def batches() -> Iterator[pa.Table]:
        return iter_traces(
            settings.inputs,
            required=["gold"],
            rename=settings.column,
            confidence_scale=settings.confidence_scale,
        )

    graders, count = _graders(batches(), settings)
    grading = Grading.check(settings, graders.values(), settings.exact_answers)
    if settings.dry_run:
        return planned(settings, samples=count, graders=graders, resources={"each_worker": {"CPU": 1}})

    def rows() -> Iterator[pa.Table]:
        for batch in batches():
            yield with_columns(batch, grader=[graders[name] for name in batch["dataset"].to_pylist()])

    with open_folder(settings, grading.resolved) as folder:
        store = TraceStore(folder.location, (*KEY, "scorer"), ("question", "gold", "response", "grader"))
        size = MOST_ROWS_A_TASK if grading.judge else min(max(count // 64, 512), 8192)
        workers = settings.grader_workers or settings.workers
        tasks, total = missing_tasks(store, rows, size), store.check(rows())
        if grading.judge or workers or total > MOST_ROWS_ON_DRIVER:
            run_stage(
                store, tasks, lambda: [grading.step(store, size, workers)], total, settings.wait_minutes
            )
        else:
            run_on_driver(store, tasks, grading.start())
        return finish_traces(folder, store, settings.max_failed, "Graded answers")


def _graders(batches: Iterable[pa.Table], settings: GradeSettings) -> tuple[dict[str, str], int]:
    """Each data set's grader (the setting, else its rows' own, else by its gold), and the row count."""
    graders: dict[str, str] = {}
    count = 0
    for batch in batches:
        count += len(batch)
        if not {"response", "answer"} & set(batch.column_names):
            raise InputError(
                "The input has no response or answer column. Name it with --column response=NAME."
            )
        for name in batch["dataset"].unique().to_pylist():
            rows = batch.filter(pc.field("dataset") == name)
            if name not in graders:
                named = rows["grader"][0].as_py() if "grader" in rows.column_names else None
                graders[name] = settings.grader or (named if named in GRADERS else choose_grader(rows))
            check_gold(rows, graders[name], name)
    if not count:
        raise InputError(f"There are no rows to grade in {', '.join(settings.inputs)}.")
    return graders, count
