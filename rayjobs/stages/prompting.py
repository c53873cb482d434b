"""From a job's settings to its questions, and to how they are asked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from calib.engines.protocol import EngineConfig, Sampling
from calib.errors import InputError
from calib.models.chat import Chat
from calib.models.loading import load_tokenizer
from calib.questions.loading import QuestionSet, load_questions
from calib.sampling.reasoning import PLACEHOLDER, STEP_BY_STEP, ReasoningPrompt
from calib.sampling.verbal import ConfidenceReader, Scorer, VerbalPlan
from calib.storage import Location
from calib.traces.readers import list_parts, read_traces
from calib.verbal.elicitation import Elicitation, load_elicitation, stored_prompt, trained_folder
from calib.verbal.prompts import DEFAULT_PROMPT, Example, Prompt, load_prompt, parse_prompt
from calib.voting.presets import PRESETS
from rayjobs.settings.generate import GenerateSettings
from rayjobs.settings.redo import RedoSettings
from rayjobs.settings.score import ScoreSettings
from rayjobs.settings.speculate import SpeculateSettings


def question_sets(settings: GenerateSettings | SpeculateSettings) -> list[QuestionSet]:
    sets = [
        load_questions(
            source, split=settings.split, limit=settings.limit, seed=settings.seed, rename=settings.column
        )
        for source in settings.dataset
    ]
    for name, count in Counter(found.name for found in sets).items():
        if count > 1:
            raise InputError(f"Two of the data sets are named {name}. Pass each once, or rename one file.")
    return sets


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


def elicitation_of(settings: GenerateSettings | ScoreSettings, config: EngineConfig) -> Elicitation:
    tokenizer = load_tokenizer(config.model, trust_remote_code=config.trust_remote_code)
    flags = settings.model_dump(include={"prompt", "scale", "readout"})
    return load_elicitation(
        Chat(tokenizer, config.template_args), config.adapter, model=config.model, **flags
    )


def verbal_plan(settings: GenerateSettings, config: EngineConfig) -> VerbalPlan:
    reader = None
    if config.engine == "openai":
        prompt = _adjusted(load_prompt(settings.prompt or DEFAULT_PROMPT), settings)
    else:
        elicitation = elicitation_of(settings, config)
        prompt = _adjusted(elicitation.prompt, settings)
        scorer = Scorer(config.adapter, trained_folder(config.model))
        reader = ConfidenceReader(replace(elicitation, prompt=prompt), scorer)
    answering = config.adapter if settings.answer_with == "adapter" else None
    return VerbalPlan(prompt, sampling(settings), reader, settings.wording, settings.seed, answering)


def redo_prompt(settings: RedoSettings, config: EngineConfig) -> Prompt:
    """That of the first answers, so that a change in accuracy is not the prompt's doing."""
    if settings.prompt:
        return load_prompt(settings.prompt)
    runs = {str(part.origin) for part in list_parts(settings.inputs) if part.of_run}
    prompts = _answering_prompts(sorted(runs), set())
    if len(prompts) > 1:
        raise InputError(
            "The inputs were answered under different prompts. Redo each apart, or choose one with --prompt."
        )
    if prompts:
        return prompts.pop()
    folder = trained_folder(config.adapter, config.model)
    return stored_prompt(folder) if folder else load_prompt(DEFAULT_PROMPT)


def _answering_prompts(runs: Sequence[str], seen: set[Location]) -> set[Prompt]:
    """The verbal prompts of these runs, or, for one that only scored or graded, of the runs that it read."""
    prompts = set()
    for file in (Location.of(run) / "config.json" for run in runs):
        if file not in seen and file.exists():
            seen.add(file)
            config = file.read_json()
            if "instructions" in (text := config.get("resolved", {}).get("prompt_text", {})):
                prompts.add(parse_prompt(text, str(file)))
            else:
                prompts |= _answering_prompts(config.get("settings", {}).get("inputs", ()), seen)
    return prompts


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
