"""The summary of a job that writes traces: how many, how many right, and what became of the rest."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from calib.report.blocks import Note, Section, Table
from calib.traces.schema import FAILED

GROUP = ("model", "dataset", "scorer")
COLUMNS = (*GROUP, "status", "correct", "finish_reason", "num_tokens", "prompt_tokens", "error", "confidence")


def summarise_traces(pieces: Iterable[pa.Table]) -> dict[str, Any]:
    totals: dict[tuple, Counter] = {}
    statuses: dict[tuple, Counter] = {}
    errors: Counter[str] = Counter()
    confidences, confidence_sum = 0, 0.0
    for piece in pieces:
        for row in piece.to_pylist():
            key = tuple(row.get(name) for name in GROUP)
            statuses.setdefault(key, Counter())[row["status"]] += 1
            total = totals.setdefault(key, Counter())
            total["graded"] += row.get("correct") is not None
            total["right"] += row.get("correct") is True
            total["truncated"] += row.get("finish_reason") == "length"
            total["tokens"] += row.get("num_tokens") or 0
            total["prompt_tokens"] += row.get("prompt_tokens") or 0
            if row.get("confidence") is not None:
                confidences, confidence_sum = confidences + 1, confidence_sum + row["confidence"]
            if row["status"] in FAILED:
                errors[row.get("error") or row["status"]] += 1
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
            f"{saved['ended_early']:,} early: {saved['tokens']:,} tokens against an estimated "
            f"{saved['estimated_tokens_without_rule']:,}."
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
