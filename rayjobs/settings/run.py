"""Settings of `run`."""

from pathlib import PurePath
from typing import Annotated

from pydantic import Field

from rayjobs.settings.base import OPERATIONAL, POSITIONAL, JobSettings, digest
from rayjobs.settings.engine import Arguments


class RunSettings(JobSettings):
    recipe: Annotated[str, POSITIONAL, OPERATIONAL] = Field(
        min_length=1, description="A shipped recipe's name (see `calib list`), or a YAML file."
    )
    # Each step refuses the changes that would spoil its own results.
    set: Annotated[Arguments, OPERATIONAL] = Field(
        {}, description="Change one of the recipe's values (model=NAME) or a step's setting (train.epochs=3)."
    )

    @property
    def folder(self) -> str:
        return self.out or f"runs/{PurePath(self.recipe).stem}" + f"-{digest(self.set)}" * bool(self.set)
