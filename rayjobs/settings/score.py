"""Settings of `score`."""

from typing import Literal

from pydantic import Field

from rayjobs.settings.base import Columns, ConfidenceScale, Inputs
from rayjobs.settings.engine import EngineSettings


class ScoreSettings(EngineSettings):
    inputs: Inputs
    column: Columns = {}
    confidence_scale: ConfidenceScale = None
    engine: Literal["auto", "vllm", "transformers"] = Field(
        "auto",
        description="auto is transformers, which runs training's own path, or vLLM with --tensor-parallel.",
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
