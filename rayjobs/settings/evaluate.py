"""The settings of `evaluate`."""

from pydantic import Field

from rayjobs.settings.base import Columns, ConfidenceScale, Inputs, JobSettings


class EvaluateSettings(JobSettings):
    inputs: Inputs
    group_by: list[str] = Field(
        [], description="Group by this column, not by model and data set. Scorers always stay apart."
    )
    baseline: str | None = Field(
        None,
        description="The scorer to compare the others with. By default base, else the first in the inputs.",
    )
    risk: float = Field(
        0.05,
        ge=1e-6,
        lt=1,
        description="The largest share of wrong answers that a threshold may let through.",
    )
    delta: float = Field(
        0.05, ge=1e-9, le=0.5, description="The chance that the threshold's guarantee fails."
    )
    bins: int = Field(10, ge=2, le=100, description="Equal-width bins for ECE and the figures.")
    seed: int = Field(0, ge=0, description="Seeds the bootstrap and the folds.")
    column: Columns = Field({})
    confidence_scale: ConfidenceScale = None
