"""What a check found, and the table of all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from calib.errors import InputError, JobError
from calib.report.blocks import Section, Table


@dataclass(frozen=True)
class Finding:
    text: str
    details: dict[str, Any] = field(default_factory=dict)  # for the summary


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["passed", "FAILED", "skipped"]
    finding: Finding
    fix: str = ""

    @property
    def passed(self) -> bool:
        return self.result == "passed"


def run_check(name: str, fix: str, probe: Callable[..., Finding], *arguments: Any) -> Check:
    """Any error is this check's failure, so that the others still run."""
    try:
        return Check(name, "passed", probe(*arguments))
    except Exception as error:
        kind = "" if isinstance(error, InputError | JobError) else f"{type(error).__name__}: "
        return Check(name, "FAILED", Finding(f"{kind}{error}"[:1000]), fix)


def skipped(name: str, reason: str = "A check above failed.") -> Check:
    return Check(name, "skipped", Finding(reason))


def checks_section(model: str, checks: Sequence[Check]) -> Section:
    rows: list[list] = [[check.name, check.result, check.finding.text, check.fix] for check in checks]
    table = Table("checks", f"Checks of {model}", ["Check", "Result", "Found", "Fix"], rows, headline=True)
    tried = [check for check in checks if check.result != "skipped"]
    finding = f"{sum(check.passed for check in tried)} of {len(tried)} checks passed."
    return Section(title="Checks", finding=finding, blocks=[table])
