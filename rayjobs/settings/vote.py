"""The settings of `vote`."""

from typing import Annotated

from pydantic import Field

from rayjobs.settings.base import ADDED
from rayjobs.settings.sample_sets import Alpha, Beta, Position, SampleSetSettings


class VoteSettings(SampleSetSettings):
    alpha: Alpha | None = Field(None, description="CDG's exponent on an answer's count. By default 0.5.")
    beta: Beta | None = Field(
        None,
        description="CDG's weight on confidence gain. By default the sweep's or the preset's, else "
        "what the traces support.",
    )
    position_pct: Position | None = Field(
        None, description="The percent of tokens at each end of a trace that gain compares. By default 10."
    )
    sweep: str | None = Field(None, description="A sweep's folder: each model votes with its best cell.")
    budget: int | None = Field(
        None,
        ge=1,
        description="The most traces a question in the scaling study and the replays. By default all.",
    )
    repeats: int = Field(
        5, ge=1, le=1000, description="Random subsets, and orders to replay, at each budget."
    )
    consensus: float = Field(0.95, gt=0.5, lt=1, description="How sure a replayed stopping rule must be.")
    lanes: Annotated[int, ADDED] = Field(
        8, ge=1, le=4096, description="The samples of a question that a replayed race runs at once."
    )
    max_loss: Annotated[float | None, ADDED] = Field(
        None,
        ge=0,
        le=100,
        description="Find the stopping rule that spends least for at most this many points of accuracy.",
    )
    warm_up: int = Field(16, ge=1, description="Traces that replayed DeepConf draws to set its bar.")
