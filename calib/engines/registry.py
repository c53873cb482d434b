"""The engines and what each can do, known without importing any of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

from calib.errors import InputError

if TYPE_CHECKING:
    from calib.engines.protocol import EngineConfig

AUTO = "auto"
DEFAULT_SERVER = "openai"


class Ability(Enum):
    """Each value completes "an engine that can"."""

    HOLDS_MODEL = "load the model on the job's own workers"
    READS_ANY_TOKEN = "read any token's probability"
    ENDS_ON_FLOOR = "end a trace when its confidence falls"
    ABORTS = "abort a trace and give what it has written"
    SPLITS_MODEL = "split a model over several GPUs"
    MATCHES_TRAINING = "read probabilities by training's own path"
    READS_ALL_TOKENS = "give the whole distribution of each token"
    READS_STATES = "read the model's hidden states"


@dataclass(frozen=True)
class EngineKind:
    start: str  # `module:name` of what makes an `Engine` from an `EngineConfig`
    abilities: frozenset[Ability] = frozenset()
    obstacle: str | None = None  # `module:name` of a function that says why it cannot run here, or None


_LOCAL = frozenset({Ability.HOLDS_MODEL, Ability.READS_ANY_TOKEN, Ability.ENDS_ON_FLOOR, Ability.ABORTS})

# `auto` takes the first that suits the job and runs on the worker.
ENGINES = {
    "vllm": EngineKind(
        "calib.engines.vllm:VllmEngine", _LOCAL | {Ability.SPLITS_MODEL}, "calib.engines.start:vllm_obstacle"
    ),
    "transformers": EngineKind(
        "calib.engines.transformers:TransformersEngine",
        _LOCAL | {Ability.MATCHES_TRAINING, Ability.READS_ALL_TOKENS, Ability.READS_STATES},
    ),
    DEFAULT_SERVER: EngineKind("calib.engines.openai:OpenAIEngine"),
}


def known_engine(name: str) -> str:
    if name != AUTO and name not in ENGINES:
        raise ValueError(f"Choose from: {AUTO}, {', '.join(ENGINES)}.")
    return name


def candidates(config: "EngineConfig", engines: Mapping[str, EngineKind] = ENGINES) -> dict[str, EngineKind]:
    """The engines that may serve this configuration, the best first."""
    if config.engine != AUTO:
        return {config.engine: engines[config.engine]}
    if config.base_url:
        return {DEFAULT_SERVER: engines[DEFAULT_SERVER]}
    needed = {Ability.HOLDS_MODEL, *[Ability.SPLITS_MODEL] * (config.tensor_parallel > 1)}
    return {name: kind for name, kind in engines.items() if needed <= kind.abilities}


def can(config: "EngineConfig", ability: Ability) -> bool:
    """Whether the engine has it, whichever `auto` turns out to be."""
    return all(ability in kind.abilities for kind in candidates(config).values())


def prefer(config: "EngineConfig", ability: Ability) -> "EngineConfig":
    """With `auto` settled on an engine that has the ability, if only some of its candidates do."""
    able = [name for name, kind in candidates(config).items() if ability in kind.abilities]
    return replace(config, engine=able[0]) if able and not can(config, ability) else config


def require(config: "EngineConfig", ability: Ability, purpose: str) -> "EngineConfig":
    """As `prefer`, but refuses an engine without the ability. `purpose` is a job or a flag."""
    if can(config := prefer(config, ability), ability):
        return config
    able = " or ".join(name for name, kind in ENGINES.items() if ability in kind.abilities)
    raise InputError(
        f"{purpose} needs an engine that can {ability.value}, and {' or '.join(candidates(config))} cannot. "
        f"Use --engine {able}{', without --base-url' if config.base_url else ''}."
    )
