"""`evaluate` from its inputs to its report, for the job and for Python alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from calib.errors import InputError
from calib.metrics.evaluation import Summary, check_and_pair, evaluate
from calib.metrics.groups import COLUMNS, split_groups
from calib.metrics.periods import split_unit
from calib.metrics.report.section import evaluation_section
from calib.policy.conditions import conditions_of
from calib.policy.model import Policy
from calib.policy.report.watch import watch_section
from calib.policy.signals import RAW_CONFIDENCE
from calib.policy.watch import check_scored, rescored, watch
from calib.report.blocks import Section
from calib.traces.cells import READOUTS, BadCell, confidences
from calib.traces.readers import iter_traces
from calib.traces.schema import with_columns
from calib.traces.scorers import POLICY, SCORER_KEY, WORDING


class Assessment:
    """Answers that have been read and checked. `reading` goes to `iter_traces`."""

    def __init__(
        self,
        inputs: Sequence[Any],
        *,
        group_by: Sequence[str] = (),
        baseline: str | None = None,
        confidence: Sequence[str] = (),
        policy: Policy | None = None,
        **reading: Any,
    ) -> None:
        if confidence and policy:
            raise InputError("With --policy the confidence is the policy's. Leave out --confidence.")
        self.baseline, self.policy = baseline, policy
        grouping = [split_unit(name)[0] for name in group_by]
        reading["apart"] = [*SCORER_KEY, *grouping]
        if policy:
            batches = _by_policy(inputs, policy, grouping, reading)
        elif confidence:
            batches = _by_columns(inputs, confidence, grouping, reading)
        else:
            batches = iter_traces(
                inputs, required=["confidence", "correct", *grouping], columns=COLUMNS, **reading
            )
        self.groups, self.mistakes = split_groups(batches, group_by)
        if policy:
            check_scored(self.groups, policy)
        self.has_labels = not policy or any(group.usable().num_rows for group in self.groups)
        self.pairs = check_and_pair(self.groups, baseline) if self.has_labels else []
        self.changed: list[str] = []
        if policy:
            now = conditions_of(inputs, mixable=True)
            self.changed = sorted(
                {*policy.holds_for.differences(now), *now.mixed} - {*policy.holds_for.mixed}
            )

    def measure(
        self, *, bins: int = 10, risk: float = 0.05, delta: float = 0.05, seed: int = 0
    ) -> tuple[Summary, list[Section]]:
        summary: Summary = {"groups": []}
        sections = []
        if self.has_labels:
            summary = evaluate(
                self.groups, baseline=self.baseline, bins=bins, risk=risk, delta=delta, seed=seed
            )
            sections.append(evaluation_section(summary, self.mistakes))
        if self.policy:
            summary["policy"] = {
                **watch(self.groups, self.policy, delta=delta, seed=seed),
                "changed": self.changed,
            }
            sections.insert(0, watch_section(summary))
        return summary, sections


def _by_policy(
    inputs: Sequence[Any], policy: Policy, grouping: Sequence[str], reading: dict[str, Any]
) -> Iterator[pa.Table]:
    columns = [name for name in COLUMNS if name not in READOUTS.values()]
    columns += [*policy.signals, POLICY, RAW_CONFIDENCE]
    for batch in iter_traces(inputs, required=grouping, columns=columns, **reading):
        if "correct" not in batch.column_names:
            batch = with_columns(batch, correct=pa.nulls(len(batch), pa.bool_()))
        yield rescored(batch, policy)


def _by_columns(
    inputs: Sequence[Any], confidence: Sequence[str], grouping: Sequence[str], reading: dict[str, Any]
) -> Iterator[pa.Table]:
    """Each of these columns as a scorer of its own."""
    scales = dict(map(_column_and_scale, confidence))
    others = [name for name in COLUMNS if name not in ("confidence", *READOUTS.values(), WORDING)]
    # The reader brings the columns that it knows to a scale of 1.
    known = ("confidence", *READOUTS.values())
    if own := next((name for name in known if scales.get(name)), None):
        reading["confidence_scale"] = scales[own]
    default = None if own else reading.get("confidence_scale")
    for batch in iter_traces(inputs, required=["correct", *scales, *grouping], columns=others, **reading):
        given = batch["scorer"].to_pylist() if "scorer" in batch.column_names else [None] * len(batch)
        for name, scale in scales.items():
            try:
                values = confidences(
                    batch[name].combine_chunks(), None if name in known else scale or default
                )
            except BadCell as error:
                raise InputError(
                    f"Column {name!r}: {error}. For this column alone: --confidence {name}=TOP."
                ) from None
            scorers = [f"{scorer}, {name}" if scorer else name for scorer in given]
            yield with_columns(batch, confidence=values, scorer=scorers)


def _column_and_scale(given: str) -> tuple[str, float | None]:
    """`judge=10` is the column `judge`, out of 10."""
    column, _, top = given.rpartition("=")
    is_scale = column and top.replace(".", "", 1).isdecimal() and float(top) > 0
    return (column, float(top)) if is_scale else (given, None)
