"""The settings of `sweep`."""

import re
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rayjobs.settings.sample_sets import Alpha, Beta, Position, SampleSetSettings

MOST_CELLS = 250_000
MOST_POSITIONS = 200
NUMBER = r"\s*(-?\d{1,9}(?:\.\d{1,9})?)\s*"
RANGE = re.compile(rf"{NUMBER}\.\.{NUMBER}(?:/{NUMBER})?")


class SweepSettings(SampleSetSettings):
    alphas: list[Alpha] = Field(
        [0.5, 1], min_length=1, description="Exponents on the count. 0..2/0.1 is a range with its step."
    )
    betas: list[Beta] = Field(
        [1, 2, 3, 4, 5, 10, 15, 20, 25, 30], min_length=1, description="Weights on confidence gain."
    )
    positions: list[Position] = Field(
        [10, 20],
        min_length=1,
        max_length=MOST_POSITIONS,
        description="Percents of tokens that gain compares.",
    )
    search: Literal["grid", "optuna"] = Field(
        "grid", description="Try every cell, or let Optuna search between each list's least and greatest."
    )
    trials: int = Field(64, ge=1, le=5000, description="Cells that Optuna tries.")
    folds: int = Field(5, ge=2, le=100, description="Folds of questions, for a model with one data set.")

    @field_validator("alphas", "betas", "positions", mode="before")
    @classmethod
    def _expand_ranges(cls, values: Any) -> Any:
        values = values if isinstance(values, list | tuple) else [values]
        return [number for value in values for number in _expand(value)]

    @field_validator("alphas", "betas", "positions")
    @classmethod
    def _in_order(cls, values: list[float]) -> list[float]:
        return sorted(set(values))

    @model_validator(mode="after")
    def _grid_fits(self) -> Self:
        cells = len(self.alphas) * len(self.betas) * len(self.positions)
        if self.search == "grid" and cells > MOST_CELLS:
            raise ValueError(
                f"the grid has {cells:,} cells and the limit is {MOST_CELLS:,}: "
                "take larger steps, or pass --search optuna"
            )
        return self


def _expand(value: Any) -> list[Any]:
    if not isinstance(value, str) or not (match := RANGE.fullmatch(value)):
        return [value]
    first, last, step = (Decimal(number or 1) for number in match.groups())
    if step <= 0 or not 0 <= (last - first) / step < MOST_CELLS:
        raise ValueError(f"{value} must rise from first to last in fewer than {MOST_CELLS:,} steps")
    return [
        float(number) for number in (*(first + step * i for i in range(int((last - first) / step) + 1)), last)
    ]
