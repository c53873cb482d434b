"""The settings of `vote`."""

from pydantic import Field

from rayjobs.settings.polls import Alpha, Beta, PollSettings, Position


class VoteSettings(PollSettings):
    alpha: Alpha | None = Field(None, description="CDG's exponent on an answer's count. By default 0.5.")
    beta: Beta | None = Field(
        None, description="CDG's weight on confidence gain. By default the sweep's or the preset's, else 10."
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
    warm_up: int = Field(16, ge=1, description="Traces that replayed DeepConf draws to set its bar.")
