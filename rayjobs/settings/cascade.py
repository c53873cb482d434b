"""Settings of `cascade`."""

from typing import Any

from pydantic import model_validator

from rayjobs.settings.redo import RedoSettings

PAPER_BUDGETS = [10, 50, 80, 100, 200, 300, 400]


class CascadeSettings(RedoSettings):
    @model_validator(mode="before")
    @classmethod
    def _the_papers_budgets_unless_a_threshold_decides(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("threshold") is None and not given.get("budgets"):
            return given | {"budgets": PAPER_BUDGETS}
        return given
