"""`calib.evaluate`."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

import pyarrow as pa

from calib.api.fit import FitResult
from calib.api.results import Result
from calib.api.tables import listed, reading, same_kind
from calib.assessment import Assessment
from calib.metrics.calibration import HEADLINE
from calib.policy.model import Policy, load_policy
from calib.storage import plain


def evaluate(
    table: Any,
    *,
    group_by: str | Sequence[str] = (),
    confidence: str | Sequence[str] = (),
    baseline: str | None = None,
    policy: FitResult | Policy | str | PathLike[str] | None = None,
    risk: float = 0.05,
    delta: float = 0.05,
    bins: int = 10,
    seed: int = 0,
    **options: Any,
) -> Result:
    """How far confidences can be trusted. The keywords are the flags of `calib evaluate`.

    The result's table has a row for each group. With `policy`, see `summary["policy"]["broken"]`.
    """
    if isinstance(policy, FitResult):
        policy = policy.policy
    elif isinstance(policy, str | PathLike):
        policy = load_policy(fspath(policy))
    notes: list[str] = []
    assessment = Assessment(
        listed(table),
        group_by=listed(group_by),
        confidence=listed(confidence),
        baseline=baseline,
        policy=policy,
        notes=notes,
        **reading(**options),
    )
    summary, sections = assessment.measure(bins=bins, risk=risk, delta=delta, seed=seed)
    summary = plain({**summary, "input_notes": notes})
    rows = [
        group["keys"]
        | {name: group.get(name) for name in ("n", *HEADLINE, "prr")}
        | {name: group.get("threshold", {}).get(name) for name in ("threshold", "coverage")}
        for group in summary["groups"]
    ]
    return Result(same_kind(table, pa.Table.from_pylist(rows)), summary, sections)
