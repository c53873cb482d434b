"""Settings of `sts`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rayjobs.settings.base import OPERATIONAL, POSITIONAL, JobSettings


class StsSettings(JobSettings):
    records: Annotated[list[str], POSITIONAL] = Field(
        min_length=1,
        description="Records to fit on: DeepSpec's JSONL or SGLang's .pt shards, as files, folders or globs.",
    )
    held_out: list[str] = Field(
        [], description="Records to judge on, each set by itself. Without them, the fit is cross-validated."
    )
    grid_min: float = Field(0.05, ge=1e-6, description="The lowest temperature of the grid.")
    grid_max: float = Field(20, le=1e6, description="The highest temperature of the grid.")
    grid_size: int = Field(256, ge=2, le=10_000, description="Log-spaced points in the grid. 1.0 is added.")
    bins: int = Field(20, ge=2, le=200, description="Equal-width bins of the ECE.")
    steps_table: str | None = Field(
        None,
        description="For the simulated scheduler: SGLang's step-cost table (JSON), or the target's "
        "steps_per_second at each number of verified tokens. By default a step takes 10 ms, and 0.05 ms more "
        "for each token.",
    )
    workers: Annotated[int | None, OPERATIONAL] = Field(
        None,
        ge=1,
        description="Trials for each position, run side by side. By default from the records and cores.",
    )

    @model_validator(mode="after")
    def _grid_rises(self) -> Self:
        if self.grid_min >= self.grid_max:
            raise ValueError("--grid-min must be below --grid-max")
        return self
