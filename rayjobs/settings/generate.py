"""Settings of `generate`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from calib.voting.presets import PRESETS
from rayjobs.settings.base import ADDED, OPERATIONAL
from rayjobs.settings.engine import EngineSettings
from rayjobs.settings.grade import GraderSettings
from rayjobs.settings.inputs import FileInputs
from rayjobs.settings.signals import SignalSettings

REASONING_DEFAULTS = {"samples": 16, "max_tokens": 8192, "temperature": 0.6, "top_p": 0.95}
PRESET_SETTINGS = ("model", "temperature", "top_p", "top_k", "max_tokens", "system_prompt")
ONLY_IN = {"verbal": ("scale", "readout", "wording", "answer_with"), "reasoning": ("stop", "preset")}


class GenerateSettings(FileInputs, EngineSettings, SignalSettings, GraderSettings):
    dataset: list[str] = Field(
        min_length=1, description="A benchmark's name, a Hub id or a file. May be repeated."
    )
    split: str | None = Field(None, description="The benchmark's split. By default the one for evaluation.")
    limit: Annotated[int | None, OPERATIONAL] = Field(
        None, ge=1, description="The first N questions of each set."
    )
    mode: Literal["verbal", "reasoning"] = Field(
        "verbal", description="An answer and a stated confidence, or many samples with per-token confidence."
    )
    preset: str | None = Field(None, description="A CDG model with its sampling settings; see `calib list`.")
    samples: Annotated[int, OPERATIONAL] = Field(
        1, ge=1, le=4096, description="For each question; 16 in reasoning mode."
    )
    max_tokens: int = Field(
        400,
        ge=1,
        le=1_000_000,
        description="Of a reply, thinking included. By default 8,192 more for a model that thinks, "
        "and 8,192 in reasoning mode.",
    )
    temperature: float = Field(0, ge=0, le=10, description="0 is greedy; 0.6 in reasoning mode.")
    top_p: float = Field(1, gt=0, le=1, description="0.95 in reasoning mode.")
    top_k: int = Field(0, ge=0, description="0 is off.")
    seed: int = Field(
        0, ge=0, description="With the question and the sample number, gives each sample's seed."
    )
    prompt: str | None = Field(
        None, description="A file that replaces our prompt, or a built-in verbal prompt."
    )
    system_prompt: str | None = Field(None, description="Text that begins the system turn.")
    examples: str | None = Field(
        None, description="A file of few-shot examples: question, response and, in verbal mode, confidence."
    )
    exact_answers: bool = Field(False, description="Take the last box anywhere, as the CDG paper does.")
    scale: Literal["auto", "percent", "digit", "words"] = Field(
        "auto", description="The confidence levels. auto follows the adapter, or else the tokenizer."
    )
    readout: Literal["mean", "stated"] | None = Field(
        None, description="The levels' mean (the default), or the most likely level. Both are stored."
    )
    wording: Literal["percent", "words"] | None = Field(
        None, description="Have the model write its confidence in this form, and parse that text."
    )
    answer_with: Literal["base", "adapter"] = Field(
        "base", description="Who answers in verbal mode. With base, the adapter only gives the confidence."
    )
    stop: Literal["adaptive", "race", "deepconf"] | None = Field(
        None, description="Stop sampling a question once this rule is satisfied; --samples is the budget."
    )
    lanes: Annotated[int, ADDED] = Field(
        8, ge=1, le=4096, description="race: the samples of a question that run at once."
    )
    consensus: float = Field(0.95, gt=0.5, lt=1, description="How sure --stop must be.")
    keep_pct: float = Field(
        90, gt=0, le=100, description="deepconf: the share of warm-up traces above the bar."
    )
    warm_up: int = Field(16, ge=1, description="deepconf: traces drawn before the bar is set.")
    window: int = Field(2048, ge=1, description="deepconf: the tokens over which confidence is averaged.")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_preset_and_mode(cls, given: dict[str, Any]) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if name := given.get("preset"):
            if str(name) not in PRESETS:
                raise ValueError(f"Unknown --preset {name}. Choose from: {', '.join(PRESETS)}.")
            preset = PRESETS[name]
            defaults = {
                "mode": "reasoning",
                **{setting: getattr(preset, setting) for setting in PRESET_SETTINGS},
            }
            if isinstance(arguments := given.get("template_args", {}), dict):
                given = given | {"template_args": preset.template_args | arguments}
        is_reasoning = (defaults | given).get("mode") == "reasoning"
        return (REASONING_DEFAULTS if is_reasoning else {}) | defaults | given

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        for mode, names in ONLY_IN.items():
            for name in names:
                if mode != self.mode and getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"--{name.replace('_', '-')} needs --mode {mode}.")
        if self.lanes != type(self).model_fields["lanes"].default and self.stop != "race":
            raise ValueError("--lanes needs --stop race.")
        if self.samples > 1 and self.temperature == 0:
            raise ValueError("At --temperature 0 all samples are the same. Raise it, or set --samples 1.")
        if self.answer_with == "adapter" and not self.adapter:
            raise ValueError("--answer-with adapter needs --adapter.")
        if self.wording and self.adapter and self.answer_with == "base":
            raise ValueError(
                "With --wording, whoever answers states the confidence. Add --answer-with adapter."
            )
        return self
