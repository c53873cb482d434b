"""`speculate`: speculative decoding on Ray Data, and the records of the drafter's confidence.

Each answer keeps its rounds in its row, and records and metrics are derived from the stored rows,
so a resumed run holds each round exactly once.
"""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from calib.errors import InputError
from calib.report.traces import COLUMNS, summarise_traces
from calib.sampling.rows import sample_rows
from calib.sts.calibration import Calibration, load_calibration
from calib.sts.decoding import Decoding
from calib.sts.judgement import score
from calib.sts.pairing import check_pair
from calib.sts.record_files import RECORDS_FILE, write_records
from calib.sts.report.speculation import SetResult, speculation_section
from calib.sts.rounds import acceptance_of, records_of
from calib.sts.speculator import Speculator
from rayjobs.runs.folder import Outcome, RunFolder, open_folder, planned
from rayjobs.runtime.resources import model_pool, requested
from rayjobs.settings.speculate import SpeculateSettings
from rayjobs.stages.pipeline import Step
from rayjobs.stages.prompting import question_sets
from rayjobs.stages.stage import missing_tasks, run_stage
from rayjobs.stages.store import TraceStore
from rayjobs.stages.summary import finish_traces

# A task holds more than one batch, so that finished rows have others to hand their slots to.
BATCHES_A_TASK = 4


def run(settings: SpeculateSettings) -> Outcome:
    sets = question_sets(settings)
    pair = check_pair(
        settings.target, settings.draft, settings.block_size, trust_remote_code=settings.trust_remote_code
    )
    if pair.max_length and settings.max_tokens + pair.block_size >= pair.max_length:
        raise InputError(
            f"These models have {pair.max_length:,} positions for prompt and answer. Lower --max-tokens."
        )
    path = settings.confidence_calibration_path
    calibration = load_calibration(path, pair.block_size) if path else Calibration.identity(pair.block_size)
    if settings.dry_run:
        return planned(
            settings, samples=sum(len(found.table) for found in sets), resources=requested(settings)
        )

    decoding = Decoding(
        settings.max_tokens,
        settings.temperature,
        settings.batch_size,
        settings.confidence_threshold,
        calibration,
    )
    start = partial(Speculator, pair, decoding, seed=settings.seed, dtype=settings.dtype)
    with open_folder(settings, vars(calibration)) as folder:
        store = TraceStore(folder.location)
        rows = partial(sample_rows, settings.target, sets, 1)
        total = store.check(rows())
        tasks = missing_tasks(store, rows, BATCHES_A_TASK * settings.batch_size)
        run_stage(
            store,
            tasks,
            lambda: [Step("Speculate", start, model_pool(settings))],
            total,
            settings.wait_minutes,
        )

        traces = store.read(["dataset", "question_id", "rounds"]).sort_by("question_id")
        groups = summarise_traces(store.pieces(COLUMNS))["groups"]
        results = [_derive(folder, settings, calibration, group["dataset"], traces) for group in groups]
        groups = [group | result.summary() for group, result in zip(groups, results, strict=True)]
        section = speculation_section(results, "calibrated" if path else "raw")
        return finish_traces(folder, store, settings.max_failed, "Generated answers", section, groups=groups)


def _derive(
    folder: RunFolder, settings: SpeculateSettings, calibration: Calibration, dataset: str, traces: pa.Table
) -> SetResult:
    """Score one data set's rounds, and write them as records."""
    traces = traces.filter(pc.field("dataset") == dataset)
    records = records_of(traces)
    scored = score(records, calibration.confidence(records.logits), settings.bins) if len(records) else None
    if reason := _why_no_records(settings, len(records)):
        note = f"No records for fitting were written, since {reason}."
    else:
        write_records(records, folder / dataset / RECORDS_FILE)
        note = f"To calibrate it, run `calib sts {folder.location}`."
    return SetResult(dataset, len(traces), acceptance_of(traces), scored, note)


def _why_no_records(settings: SpeculateSettings, count: int) -> str | None:
    if settings.confidence_threshold:
        return "--confidence-threshold hides the tokens that the drafter doubts, which would bias a fit"
    if settings.confidence_calibration_path:
        return "this run tests a calibration, and a fit needs a run without --confidence-calibration-path"
    return None if count else "no answer got as far as a round"
