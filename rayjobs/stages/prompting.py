"""From a job's settings to its questions, and to the objects that ask them."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from calib.engines.protocol import THINKING_TOKENS, EngineConfig, Sampling
from calib.errors import InputError
from calib.models.chat import Chat
from calib.questions.loading import QuestionSet, load_questions
from calib.sampling import options
from calib.sampling.answers import Answerer
from calib.sampling.verbal import VerbalAnswerer
from calib.verbal.second_answers import SecondAnswerer
from calib.voting.presets import PRESETS
from rayjobs.cli.console import say
from rayjobs.settings.generate import GenerateSettings
from rayjobs.settings.redo import RedoSettings
from rayjobs.settings.speculate import SpeculateSettings

PROMPT_SETTINGS = {"prompt", "system_prompt", "examples"}
VERBAL_SETTINGS = {*PROMPT_SETTINGS, "scale", "readout", "wording", "answer_with", "seed"}

Resolved = dict[str, Any]  # what the run folder must record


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
    if isinstance(settings, GenerateSettings) and (settings.prompt or settings.examples):
        for name, _, table in sets:
            if "messages" in table.column_names and table["messages"].null_count < len(table):
                say(
                    f"The conversations of {name} are answered as they stand, without --prompt or --examples."
                )
    return sets


def first_answerer(
    settings: GenerateSettings, config: EngineConfig, chat: Chat | None
) -> tuple[Answerer | VerbalAnswerer, Resolved]:
    shape = settings.max_tokens, settings.temperature, settings.top_p, settings.top_k
    if settings.mode == "verbal":
        sampling = Sampling(*shape, thinking_tokens=_thinking_tokens(settings))
        verbal = options.verbal_answerer(
            config, chat, sampling, **settings.model_dump(include=VERBAL_SETTINGS)
        )
        return verbal, _resolved(verbal)
    asks_for_box = not settings.preset or PRESETS[settings.preset].asks_for_box
    prompt = options.reasoning_prompt(
        **settings.model_dump(include=PROMPT_SETTINGS), asks_for_box=asks_for_box
    )
    answerer = Answerer(
        prompt.messages,
        Sampling(*shape, token_confidence=True),
        seed=settings.seed,
        use_adapter=config.adapter is not None,
        system=settings.system_prompt,
    )
    return answerer, {"prompt_text": asdict(prompt)}


def second_answerer(
    settings: RedoSettings, config: EngineConfig, chat: Chat | None
) -> tuple[SecondAnswerer, Resolved]:
    sampling = Sampling(settings.max_tokens, settings.temperature, thinking_tokens=_thinking_tokens(settings))
    verbal = options.second_answerer(config, chat, sampling, settings.inputs, settings.prompt, settings.seed)
    return SecondAnswerer(verbal), _resolved(verbal)


def _thinking_tokens(settings: GenerateSettings | RedoSettings) -> int:
    """A limit that the user gave covers the thinking too."""
    return 0 if "max_tokens" in settings.model_fields_set else THINKING_TOKENS


def _resolved(answerer: VerbalAnswerer) -> Resolved:
    room = {"thinking_tokens": answerer.sampling.thinking_tokens} if answerer.thinks else {}
    return {"prompt_text": asdict(answerer.prompt), **room}


# The forms below go once the jobs use those above.


def sampling(settings: Any) -> Sampling:
    return first_answerer(settings, EngineConfig(settings.model), None)[0].sampling


def reasoning_prompt(settings: Any) -> Any:
    return first_answerer(settings, EngineConfig(settings.model), None)[0].messages.__self__


def elicitation_of(settings: Any, config: EngineConfig) -> Any:
    flags = settings.model_dump(include={"prompt", "scale", "readout"})
    return options.confidence_reader(config, options.load_chat(config), **flags).elicitation


def verbal_plan(settings: Any, config: EngineConfig) -> Any:
    return first_answerer(settings, config, options.load_chat(config))[0]


def redo_prompt(settings: Any, config: EngineConfig) -> Any:
    return second_answerer(settings, config, None)[0].answerer.prompt
