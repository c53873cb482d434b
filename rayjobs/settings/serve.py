"""Settings of `serve`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rayjobs.settings.base import OPERATIONAL
from rayjobs.settings.engine import BaseUrl, EngineSettings
from rayjobs.settings.grade import GraderName

LAST_FALLBACKS = ("abstain", "flag")
NEEDS = {
    "escalate": ("escalate_model", "escalate_base_url"),
    "samples": ("samples", "lanes", "consensus", "sample_temperature", "grader"),
}
UNLESS_KNOWN = "With which the policy's answers were sampled, if it does not know."


class ServeSettings(EngineSettings):
    policy: Annotated[str, OPERATIONAL] = Field(min_length=1, description="The run folder of `fit`.")
    out: Annotated[str | None, OPERATIONAL] = Field(
        None, min_length=1, description="A run folder for what is served. Without it nothing is stored."
    )
    host: Annotated[str, OPERATIONAL] = Field(
        "127.0.0.1", description="Where to listen. Any but loopback needs a key in CALIB_API_KEY."
    )
    port: Annotated[int, OPERATIONAL] = Field(8000, ge=1, le=65535, description="The port to listen on.")
    metrics_port: Annotated[int, OPERATIONAL] = Field(
        0, ge=0, le=65535, description="For Prometheus; 0 is any free one. A cluster has its own."
    )
    fallback: Annotated[list[Literal["samples", "escalate", "abstain", "flag"]], OPERATIONAL] = Field(
        [],
        description="What to try below the threshold, in order. May be repeated. The last resort is abstain, "
        "unless it is flag, which sends the text all the same.",
    )
    abstain_message: Annotated[str, OPERATIONAL] = Field(
        "I am not sure enough to answer that.", description="The reply in place of an unsure answer."
    )
    escalate_model: Annotated[str | None, OPERATIONAL] = Field(
        None, description="The stronger model, by its name on a server."
    )
    escalate_base_url: Annotated[BaseUrl | None, OPERATIONAL] = Field(
        None, description="Its server. By default that of --base-url, or else OpenAI's."
    )
    samples: Annotated[int, OPERATIONAL] = Field(16, ge=1, le=4096, description="The most further samples.")
    lanes: Annotated[int, OPERATIONAL] = Field(8, ge=1, le=4096, description="Those that run at once.")
    consensus: Annotated[float, OPERATIONAL] = Field(
        0.95, gt=0.5, lt=1, description="How sure the race rule must be."
    )
    sample_temperature: Annotated[float, OPERATIONAL] = Field(
        1, ge=0.01, le=10, description="Of the further samples."
    )
    grader: Annotated[GraderName, OPERATIONAL] = Field(
        "short", description="Whose way of finding a sample's final answer is used, such as math or choice."
    )
    temperature: float | None = Field(None, ge=0, le=10, description=f"{UNLESS_KNOWN} By default 0.")
    top_p: float | None = Field(None, gt=0, le=1, description=UNLESS_KNOWN)
    top_k: int | None = Field(None, ge=0, description=UNLESS_KNOWN)
    max_tokens: int | None = Field(None, ge=1, le=1_000_000, description=UNLESS_KNOWN)
    min_workers: Annotated[int, OPERATIONAL] = Field(1, ge=1, description="The fewest replicas.")
    max_queue: Annotated[int, OPERATIONAL] = Field(
        256, ge=1, description="Requests that may wait for a replica. Further ones get status 429."
    )
    max_request_bytes: Annotated[int, OPERATIONAL] = Field(
        4_000_000, ge=1, description="A larger request gets status 413."
    )
    timeout: Annotated[float, OPERATIONAL] = Field(
        600, gt=0, description="The seconds that a request may take."
    )

    @property
    def fallbacks(self) -> tuple[str, ...]:
        """With what goes without saying."""
        chosen = self.fallback or ["escalate"] * bool(self.escalate_model)
        return (*chosen, *["abstain"] * (not set(chosen) & set(LAST_FALLBACKS)))

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        chosen = self.fallbacks
        if len(set(chosen)) < len(chosen) or set(chosen[:-1]) & set(LAST_FALLBACKS):
            raise ValueError("Give each --fallback once, and nothing after abstain or flag.")
        if "escalate" in chosen and not self.escalate_model:
            raise ValueError("--fallback escalate needs --escalate-model.")
        for fallback, names in NEEDS.items():
            for name in names:
                if fallback not in chosen and getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"--{name.replace('_', '-')} needs --fallback {fallback}.")
        if self.workers and self.workers < self.min_workers:
            raise ValueError("--min-workers is above --workers.")
        return self
