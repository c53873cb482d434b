"""The four models of the CDG paper (arXiv 2605.25244), with its sampling settings and weights."""

from dataclasses import dataclass, field

ALPHA = 0.5
POSITION_PCT = 10.0
BETA = 10.0


@dataclass(frozen=True)
class Preset:
    model: str
    temperature: float
    top_p: float
    top_k: int  # 0 is off
    max_tokens: int
    beta: float
    beta_scale: float  # the paper's r
    template_args: dict[str, str] = field(default_factory=dict)
    system_prompt: str | None = None
    asks_for_box: bool = True  # False: the user's turn is the bare question

    @property
    def suggested_beta(self) -> tuple[float, float]:
        return self.beta_scale / 2, self.beta_scale * 1.5


PRESETS = {
    "deepseek8b": Preset(
        "deepseek-ai/DeepSeek-R1-0528-Qwen3-8B",
        temperature=0.6,
        top_p=0.95,
        top_k=0,
        max_tokens=64_000,
        beta=10,
        beta_scale=7.87,
        # DeepSeek's own, from the model card.
        system_prompt="该助手为DeepSeek-R1，由深度求索公司创造。\n今天是2025年5月28日，星期一。\n",  # noqa: RUF001
        asks_for_box=False,
    ),
    "gptoss20b": Preset(
        "openai/gpt-oss-20b",
        temperature=1.0,
        top_p=1.0,
        top_k=40,
        max_tokens=130_000,
        beta=10,
        beta_scale=8.70,
        template_args={"reasoning_effort": "high"},
    ),
    "gemma3_27b": Preset(
        "google/gemma-3-27b-it",
        temperature=0.6,
        top_p=0.95,
        top_k=40,
        max_tokens=8_192,
        beta=3,
        beta_scale=6.64,
    ),
    "qwq32b": Preset(
        "Qwen/QwQ-32B",
        temperature=0.6,
        top_p=0.95,
        top_k=20,
        max_tokens=32_768,
        beta=3,
        beta_scale=4.39,
    ),
}


def preset_of(model: str) -> Preset | None:
    """The preset with exactly this model id."""
    return next((preset for preset in PRESETS.values() if preset.model == model), None)
