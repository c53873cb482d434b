"""The summary of a job that writes traces: how many, how many right, and what became of the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from calib.report.blocks import Note, Section, Table
from calib.traces.schema import FAILED
from calib.traces.scorers import name_scorers

GROUP = ("model", "dataset", "scorer")
LABELS = (*GROUP, "adapter", "status", "error", "finish_reason")
SUMMED = {
    "correct": pa.bool_(),
    "num_tokens": pa.int64(),
    "prompt_tokens": pa.int64(),
    "confidence": pa.float64(),
}
COLUMNS = (*LABELS, *SUMMED)


def summarise_traces(pieces: Iterable[pa.Table]) -> dict[str, Any]:
    totals: dict[tuple, Counter] = defaultdict(Counter)
    statuses: dict[tuple, Counter] = defaultdict(Counter)
    errors: Counter[str] = Counter()
    confidences, confidence_sum = 0, 0.0
    tallies = [_tally(piece) for piece in pieces]
    for alike in name_scorers(pa.concat_tables(tallies)).to_pylist() if tallies else ():
        key, count = tuple(alike[name] for name in GROUP), alike["count_all"]
        statuses[key][alike["status"]] += count
        totals[key].update(
            graded=alike["correct_count"],
            right=alike["correct_sum"] or 0,
            truncated=count * (alike["finish_reason"] == "length"),
            tokens=alike["num_tokens_sum"] or 0,
            prompt_tokens=alike["prompt_tokens_sum"] or 0,
        )
        confidences += alike["confidence_count"]
        confidence_sum += alike["confidence_sum"] or 0
        if alike["status"] in FAILED:
            errors[alike["error"] or alike["status"]] += count
    groups = [
        {
            "name": " / ".join(filter(None, key)),
            **dict(zip(GROUP, key, strict=True)),
            "n": statuses[key].total(),
            "accuracy": total["right"] / total["graded"] if total["graded"] else None,
            **total,
            "statuses": dict(statuses[key]),
        }
        for key, total in sorted(totals.items(), key=lambda item: repr(item[0]))
    ]
    overall = sum(statuses.values(), Counter())
    return {
        "rows": overall.total(),
        "failed": errors.total(),
        "mean_confidence": confidence_sum / confidences if confidences else None,
        "statuses": dict(overall),
        "errors": dict(errors.most_common(5)),
        "groups": groups,
    }


def _tally(piece: pa.Table) -> pa.Table:
    """Counts and sums for each combination of labels."""

    def column(name: str) -> pa.Array | pa.ChunkedArray:
        kind = SUMMED.get(name, pa.string())
        # A user's own column may bear the name and hold anything.
        with suppress(KeyError, pa.ArrowException):
            return piece[name].cast(kind)
        return pa.nulls(len(piece), kind)

    measures = [(name, measure) for name in SUMMED for measure in ("count", "sum")]
    rows = pa.table({name: column(name) for name in COLUMNS})
    return rows.group_by(LABELS, use_threads=False).aggregate([([], "count_all"), *measures])


def traces_section(title: str, summary: dict[str, Any]) -> Section:
    groups = summary["groups"]
    right, graded, truncated = (
        sum(group[name] for group in groups) for name in ("right", "graded", "truncated")
    )
    finding = f"{summary['rows']:,} answers"
    finding += f"; {right / graded:.1%} of the {graded:,} graded are right." if graded else ", none graded."
    if summary["mean_confidence"] is not None:
        finding += f" Their mean confidence is {summary['mean_confidence']:.1%}; `calib evaluate` judges it."
    if summary["failed"]:
        finding += f" {summary['failed']:,} failed and have no label."
    if truncated:
        finding += f" {truncated:,} reached the token limit."
    if saved := summary.get("stopping"):
        finding += (
            f" The stopping rule drew {saved['drawn']:,} of {saved['budget']:,} samples and ended "
            f"{saved['ended_early'] + saved['aborted']:,} early: {saved['tokens']:,} tokens against an "
            f"estimated {saved['estimated_tokens_without_rule']:,}."
        )
    statuses = sorted(summary["statuses"], key=lambda status: (status != "ok", status))
    rows = [
        [
            group["name"],
            group["n"],
            group["accuracy"],
            group["tokens"],
            *(group["statuses"].get(s, 0) for s in statuses),
        ]
        for group in groups
    ]
    table = Table(
        "answers",
        "Answers, and their count by status",
        ["Group", "Rows", "Accuracy", "Tokens", *statuses],
        rows,
        headline=True,
    )
    notes = [Note(f"{count:,} failed: {error}") for error, count in summary["errors"].items()]
    return Section(title, finding, [table, *notes])
