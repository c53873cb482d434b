"""Settings of `score`."""

from typing import Literal

from pydantic import Field

from rayjobs.settings.engine import EngineName, EngineSettings
from rayjobs.settings.inputs import TraceInputs


class ScoreSettings(TraceInputs, EngineSettings):
    engine: EngineName = Field(
        "auto",
        description="auto is transformers, which runs training's own path, or vLLM on several GPUs.",
    )
    prompt: str | None = Field(
        None, description="A built-in prompt's name, or a file. By default the adapter's."
    )
    scale: Literal["auto", "percent", "digit", "words"] = Field(
        "auto", description="The confidence levels. auto follows the adapter, or else the tokenizer."
    )
    readout: Literal["mean", "stated"] | None = Field(
        None,
        description="The levels' mean, or the most likely level. By default the adapter's. Both are stored.",
    )
