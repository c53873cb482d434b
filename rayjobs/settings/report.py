"""The settings of `report`."""

from typing import Annotated

from pydantic import Field

from rayjobs.settings.base import POSITIONAL, JobSettings


class ReportSettings(JobSettings):
    runs: Annotated[list[str], POSITIONAL] = Field(
        min_length=1, description="Folders of finished runs. One alone, with no --out, is rebuilt in place."
    )
