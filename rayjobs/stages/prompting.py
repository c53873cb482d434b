"""From a job's settings to the objects that ask its questions."""

from dataclasses import asdict
from typing import Any

from calib.engines.protocol import THINKING_TOKENS, EngineConfig, Sampling
from calib.errors import InputError
from calib.estimators.generated import plan_generated
from calib.estimators.protocol import OF_SAMPLES
from calib.estimators.signals import Signals
from calib.models.chat import Chat
from calib.policy.conditions import answering_conditions
from calib.policy.model import load_policy
from calib.sampling import options
from calib.sampling.answers import Answerer
from calib.sampling.verbal import VerbalAnswerer
from calib.storage import plain
from calib.verbal.second_answers import SecondAnswerer
from calib.voting.presets import PRESETS
from rayjobs.settings.generate import GenerateSettings
from rayjobs.settings.redo import RedoSettings

PROMPT_SETTINGS = {"prompt", "system_prompt", "examples"}
VERBAL_SETTINGS = {*PROMPT_SETTINGS, "scale", "readout", "wording", "answer_with", "seed"}

Resolved = dict[str, Any]  # what the run folder must record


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


def with_signals(
    settings: GenerateSettings, config: EngineConfig, answerer: Answerer | VerbalAnswerer, resolved: Resolved
) -> tuple[Signals | None, Answerer | VerbalAnswerer]:
    """None if the settings ask for no signal."""
    chosen = settings.signal_options()
    if not (settings.estimator or settings.policy or any(chosen.values())):
        return None, answerer
    policy = load_policy(settings.policy) if settings.policy else None
    now = answering_conditions(settings.model_dump(mode="json"), plain(resolved))
    signals, answerer = plan_generated(
        config, answerer, settings.estimator, policy, now, chosen, settings.samples
    )
    if settings.stop and signals.needs & OF_SAMPLES:
        raise InputError(
            "With --stop, a question's samples are not known until it ends. Compare them afterwards, with "
            "`calib score RUN` and the same --estimator or --policy."
        )
    return signals, answerer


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
