"""Settings for the jobs that compute signals."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from calib.estimators.registry import ESTIMATORS
from rayjobs.settings.base import ADDED, OPERATIONAL, JobSettings


class SignalSettings(JobSettings):
    estimator: Annotated[list[str], ADDED] = Field(
        [], description=f"Write signal_NAME. May be repeated. One of {', '.join(ESTIMATORS)}."
    )
    policy: Annotated[str | None, ADDED] = Field(
        None,
        description="The run folder of `fit`: compute its signals, and write its probability as confidence.",
    )
    draws: Annotated[int | None, ADDED] = Field(
        None,
        ge=2,
        le=256,
        description="Samples to draw for the estimators that compare them. By default the question's own "
        "rows if it has several, or else 10.",
    )
    entailment_model: Annotated[str | None, ADDED] = Field(
        None, description="Compare the samples' meanings with this model, such as facebook/bart-large-mnli."
    )
    embedding_model: Annotated[str | None, ADDED] = Field(
        None, description="Take the samples' similarity from this model, for degree and cocoa."
    )
    compare_workers: Annotated[int, OPERATIONAL] = Field(
        1, ge=1, description="Workers for the entailment or embedding model."
    )

    @field_validator("estimator")
    @classmethod
    def _known_names(cls, given: list[str]) -> list[str]:
        names = [name.strip() for text in given for name in text.split(",")]
        if unknown := [name for name in names if name not in ESTIMATORS]:
            raise ValueError(f"Unknown estimator {unknown[0]!r}. Choose from: {', '.join(ESTIMATORS)}.")
        return [name for name in ESTIMATORS if name in names]  # their order decides nothing

    def signal_options(self) -> dict[str, Any]:
        """Those of `SignalOptions` that the user may choose."""
        return {"samples": self.draws, **self.model_dump(include={"entailment_model", "embedding_model"})}
