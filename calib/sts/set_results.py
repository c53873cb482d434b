"""What the stored traces of `speculate` add up to, for each data set.

Records and metrics are derived from the stored rows, so a resumed run holds each round exactly once.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from calib.storage import Location
from calib.sts.calibration import Calibration
from calib.sts.judgement import Score, score
from calib.sts.record_files import RECORDS_FILE, write_records
from calib.sts.rounds import Acceptance, acceptance_of, records_of

COLUMNS = ("dataset", "question_id", "rounds", "top_log_odds")


@dataclass
class SetResult:
    dataset: str
    answers: int
    acceptance: Acceptance
    score: Score | None  # None if no draft token was verified
    note: str  # what became of the records

    def summary(self) -> dict[str, object]:
        return vars(self.acceptance) | (self.score.summary() if self.score else {}) | {"note": self.note}


def set_results(
    pieces: Iterable[pa.Table],
    folder: Location,
    *,
    calibration: Calibration | None,
    threshold: float,
    bins: int,
) -> dict[str, SetResult]:
    """Score each data set's rounds, and write them as records into `folder` where they suit a fit."""
    traces = pa.concat_tables(pieces, promote_options="default")
    results = {}
    for dataset in sorted(pc.unique(traces["dataset"]).to_pylist()):
        answers = traces.filter(pc.field("dataset") == dataset).sort_by("question_id")
        records = records_of(answers)
        confidence = (calibration or Calibration.identity(records.block_size)).confidence(records.logits)
        if reason := _why_no_records(calibration, threshold, len(records)):
            note = f"No records for fitting were written, since {reason}."
        else:
            write_records(records, folder / dataset / RECORDS_FILE)
            note = f"To calibrate it, run `calib sts {folder}`."
        scored = score(records, confidence, bins) if len(records) else None
        results[dataset] = SetResult(dataset, len(answers), acceptance_of(answers), scored, note)
    return results


def _why_no_records(calibration: Calibration | None, threshold: float, count: int) -> str | None:
    if threshold:
        return "--confidence-threshold hides the tokens that the drafter doubts, which would bias a fit"
    if calibration:
        return "this run tests a calibration, and a fit needs a run without --confidence-calibration-path"
    return None if count else "no answer got as far as a round"
