"""From the settings of `generate` to how its questions are asked."""

from dataclasses import replace

from calib.engines.protocol import EngineConfig, Sampling
from calib.errors import InputError
from calib.sampling.reasoning import PLACEHOLDER, STEP_BY_STEP, ReasoningPrompt
from calib.sampling.verbal import ConfidenceReader, VerbalPlan
from calib.storage import Location
from calib.traces.readers import read_traces
from calib.verbal.elicitation import load_elicitation
from calib.verbal.prompts import DEFAULT_PROMPT, Example, Prompt, load_prompt
from calib.voting.presets import PRESETS
from rayjobs.engines import load_chat
from rayjobs.settings.generate import GenerateSettings


def sampling(settings: GenerateSettings) -> Sampling:
    return Sampling(
        settings.max_tokens,
        settings.temperature,
        settings.top_p,
        settings.top_k,
        token_confidence=settings.mode == "reasoning",
    )


def reasoning_prompt(settings: GenerateSettings) -> ReasoningPrompt:
    template = PLACEHOLDER if settings.preset and not PRESETS[settings.preset].asks_for_box else STEP_BY_STEP
    if settings.prompt:
        template = Location.of(settings.prompt).read_text().replace("\r\n", "\n").strip()
    return ReasoningPrompt(template, settings.system_prompt, _examples(settings, "question", "response"))


def verbal_plan(settings: GenerateSettings, config: EngineConfig) -> VerbalPlan:
    reader = None
    if config.engine == "openai":
        prompt = _adjusted(load_prompt(settings.prompt or DEFAULT_PROMPT), settings)
    else:
        elicitation = load_elicitation(
            load_chat(config),
            config.adapter,
            prompt=settings.prompt,
            scale=settings.scale,
            readout=settings.readout,
        )
        prompt = _adjusted(elicitation.prompt, settings)
        reader = ConfidenceReader(replace(elicitation, prompt=prompt), config.adapter)
    answering = config.adapter if settings.answer_with == "adapter" else None
    return VerbalPlan(prompt, sampling(settings), reader, settings.wording, settings.seed, answering)


def _adjusted(prompt: Prompt, settings: GenerateSettings) -> Prompt:
    if settings.system_prompt:
        prompt = replace(prompt, instructions=f"{settings.system_prompt}\n\n{prompt.instructions}")
    if examples := _examples(settings, "question", "response", "confidence"):
        prompt = replace(prompt, examples=tuple(Example(*example) for example in examples))
    return prompt


def _examples(settings: GenerateSettings, *columns: str) -> tuple[tuple, ...]:
    if not settings.examples:
        return ()
    table = read_traces([settings.examples], required=columns).select(columns)
    if gap := next((name for name in columns if table[name].null_count), None):
        raise InputError(f"An example in {settings.examples} has no {gap}.")
    return tuple(tuple(row.values()) for row in table.to_pylist())
