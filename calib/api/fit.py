"""`calib.fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pyarrow as pa

from calib.api.results import Result
from calib.api.tables import listed, reading, same_kind, with_results
from calib.policy.conditions import parse_costs
from calib.policy.fitting import fit_policy
from calib.policy.labelled import read_labelled
from calib.policy.model import Policy
from calib.policy.report.fit import fit_section
from calib.policy.signals import RAW_CONFIDENCE
from calib.storage import Location, plain
from calib.traces.readers import read_traces
from calib.traces.scorers import POLICY


@dataclass(repr=False)
class FitResult(Result):
    policy: Policy

    @property
    def threshold(self) -> float | None:
        return self.policy.threshold

    def apply(self, table: Any, **options: Any) -> Any:
        """The table with the policy's `confidence`, which is missing in a row that lacks a signal."""
        traces = read_traces(listed(table), required=self.policy.signals, **reading(**options))
        return with_results(
            table, self.policy.apply(traces), ["confidence", RAW_CONFIDENCE, "scorer", POLICY]
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the policy where `--policy` can read it."""
        self.policy.save(Location.of(folder))


def fit(
    table: Any,
    signals: str | Sequence[str] = (),
    *,
    risk: float = 0.05,
    delta: float = 0.05,
    holdout: float | None = None,
    seed: int = 0,
    costs: Mapping[str, Any] | None = None,
    **options: Any,
) -> FitResult:
    """One probability from these columns, with its threshold. The keywords are the flags of `calib fit`.

    `costs` is in the form of a run's `signal_costs`. The result's table ranks the signals.
    """
    notes: list[str] = []
    labelled = read_labelled(listed(table), listed(signals), notes=notes, **reading(**options))
    labelled.costs |= parse_costs(costs or {})
    policy, summary = fit_policy(labelled, risk=risk, delta=delta, holdout=holdout, seed=seed)
    summary = plain({**summary, "input_notes": notes})
    rows = [
        {"signals": " + ".join(entry["signals"])}
        | {name: entry[name] for name in ("kept", "auroc", "brier", "ece")}
        | {name: float(amount) for name, amount in entry["cost"].items()}
        for entry in summary["ranking"]
    ]
    return FitResult(same_kind(table, pa.Table.from_pylist(rows)), summary, [fit_section(summary)], policy)
