"""Settings of `tune`."""

import math
from typing import Annotated, Any

from pydantic import Field, field_validator

from rayjobs.settings.base import OPERATIONAL
from rayjobs.settings.train import TrainSettings

MOST_TRIALS = 256
# Others either change which rows are held out, so that trials would not compare, or change no result.
TUNABLE = (
    *("learning_rate", "loss", "consistency", "epochs", "batch_size", "schedule", "clip", "scale", "readout"),
    *("lora_rank", "lora_alpha", "lora_dropout", "lora_targets", "precision", "quantization"),
)


class TuneSettings(TrainSettings):
    grid: Annotated[dict[str, Any], OPERATIONAL] = Field(
        min_length=1,
        description="A setting and the values to try, as in learning_rate=1e-4,3e-4. May be repeated.",
    )
    parallel: Annotated[int, OPERATIONAL] = Field(
        1, ge=1, description="Trials at a time. Set --workers so that they fit side by side."
    )
    stop_early: Annotated[bool, OPERATIONAL] = Field(
        False,
        description="After epochs 1, 2, 4 and so on, end a trial that is in the worse half so far (ASHA).",
    )

    @field_validator("grid")
    @classmethod
    def _lists_of_tunable_values(cls, given: dict[str, Any]) -> dict[str, list[Any]]:
        grid = {
            name.replace("-", "_"): values
            if isinstance(values, list)
            else str(values).replace(",", " ").split()
            for name, values in given.items()
        }
        if unknown := [name for name in grid if name not in TUNABLE]:
            raise ValueError(f"{unknown[0]} cannot be tuned. Choose from: {', '.join(TUNABLE)}.")
        if not 0 < math.prod(map(len, grid.values())) <= MOST_TRIALS:
            raise ValueError(f"The grid must have 1 to {MOST_TRIALS} combinations.")
        return grid
