"""The end of a job that writes traces."""

from typing import Any

from calib.errors import JobError
from calib.report.blocks import Section
from calib.report.traces import COLUMNS, summarise_traces, traces_section
from rayjobs.runs.folder import Outcome, RunFolder
from rayjobs.stages.reader import Reader
from rayjobs.stages.sources import Survey
from rayjobs.stages.store import TraceStore


def summarise(reader: Reader, store: TraceStore, survey: Survey) -> dict[str, Any]:
    return reader.call(lambda _: summarise_traces(store.pieces(COLUMNS))) | {"input_notes": survey.notes}


def finish_traces(
    folder: RunFolder,
    summary: dict[str, Any],
    max_failed: float,
    title: str,
    *leading: Section,
    **overrides: Any,
) -> Outcome:
    """Write the report; then fail if too many rows did. `overrides` is for summary.json alone."""
    if not summary["timing"] and (folder / "summary.json").exists():  # nothing was left to do
        earlier = (folder / "summary.json").read_json()
        summary = summary | {name: earlier[name] for name in ("timing", "engine") if name in earlier}
    outcome = folder.finish(summary | overrides, *leading, traces_section(title, summary))
    if summary["failed"] > max_failed * summary["rows"]:
        raise JobError(
            f"{summary['failed']:,} of {summary['rows']:,} rows failed, above --max-failed {max_failed:g}. "
            f"Most often: {next(iter(summary['errors']))}\nThe rows are kept in {folder.location}, and "
            "the same command tries those with engine_error or grader_error again."
        )
    return outcome
