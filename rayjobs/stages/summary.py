"""The end of a job that writes traces."""

from typing import Any

from calib.errors import JobError
from calib.report.blocks import Section
from calib.report.traces import COLUMNS, summarise_traces, traces_section
from rayjobs.runs.folder import Outcome, RunFolder
from rayjobs.stages.store import TraceStore


def finish_traces(
    folder: RunFolder, store: TraceStore, max_failed: float, title: str, *leading: Section, **extra: Any
) -> Outcome:
    """Count every status and write the report; then fail if too many rows did. `extra` joins the summary."""
    store.forget_failures()
    summary = summarise_traces(store.pieces(COLUMNS))
    outcome = folder.finish(summary | extra, *leading, traces_section(title, extra | summary))
    if summary["failed"] > max_failed * summary["rows"]:
        raise JobError(
            f"{summary['failed']:,} of {summary['rows']:,} rows failed, above --max-failed {max_failed:g}. "
            f"Most often: {next(iter(summary['errors']))}\nThe rows are kept in {folder.location}, and "
            "the same command tries those with engine_error or grader_error again."
        )
    return outcome
