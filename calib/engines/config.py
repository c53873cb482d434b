"""Checking an engine's configuration before anything is started."""

from dataclasses import replace

from calib.engines.protocol import EngineConfig
from calib.engines.registry import Ability, can, candidates
from calib.errors import InputError
from calib.models.loading import read_model_config, resolve_adapter, resolve_model


def checked(config: EngineConfig) -> EngineConfig:
    """The configuration as workers need it, once its model and adapter are known to exist."""
    if not can(config, Ability.HOLDS_MODEL):
        if config.adapter:
            raise InputError(
                "A server loads its own adapters. Name it with --model, and leave out --adapter."
            )
        return replace(config, engine=next(iter(candidates(config))))
    if config.base_url:
        raise InputError(f"A server's address needs the openai engine, not {config.engine}.")
    read_model_config(config.model, trust_remote_code=config.trust_remote_code)
    adapter = resolve_adapter(config.adapter) if config.adapter else None
    return replace(config, model=resolve_model(config.model), adapter=adapter)
