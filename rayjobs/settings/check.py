"""Settings of `check`."""

from typing import Annotated

from pydantic import Field

from rayjobs.settings.base import OPERATIONAL
from rayjobs.settings.engine import EngineSettings


class CheckSettings(EngineSettings):
    out: Annotated[str | None, OPERATIONAL] = Field(
        None, min_length=1, description="The folder that a job will write to. Nothing is left in it."
    )
