"""Engines in actors: checking a model on the driver, and the pool that runs it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from calib.engines.protocol import EngineConfig, Request, Sampling, generate
from calib.engines.registry import Ability, can, candidates
from calib.engines.start import start_engine
from calib.errors import InputError
from calib.models.loading import read_model_config, resolve_adapter, resolve_model, weights_digest
from calib.storage import Location
from calib.traces.schema import Status
from rayjobs.runtime.resources import Pool, light_pool, model_pool
from rayjobs.settings.base import ClusterSettings
from rayjobs.settings.engine import EngineSettings
from rayjobs.stages.pipeline import Step, Worker

TOKENS_A_TASK = 16_384  # a task's rows are saved together, so long traces get tasks of their own
MOST_ROWS_A_TASK = 32
BATCH_ON = {"gpu": 256, "cpu": 64, "server": 16}

Work = Callable[[Any, pa.Table], pa.Table | Iterator[pa.Table]]


def engine_config(settings: EngineSettings) -> EngineConfig:
    shared = ("engine", "dtype", "max_length", "tensor_parallel", "trust_remote_code", "base_url")
    return checked(
        EngineConfig(
            settings.model,
            adapter=settings.adapter,
            max_batch=settings.max_batch or 0,
            template_args=settings.template_args,
            engine_args=settings.engine_args,
            **{name: getattr(settings, name) for name in shared},
        )
    )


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


def engine_identity(config: EngineConfig) -> dict[str, str]:
    """For the run folder: what the settings' names stand for, since weights may be replaced in place."""
    identity = {"model_runs": "on a server" if not can(config, Ability.HOLDS_MODEL) else "on workers"}
    for name, source in (("model_digest", config.model), ("adapter_digest", config.adapter)):
        if source and can(config, Ability.HOLDS_MODEL) and Location.of(source).is_dir():
            identity[name] = weights_digest(source)
    return identity


def _try_server(config: EngineConfig) -> None:
    """One tiny call, so that a wrong key, model or setting fails the job before any worker starts."""
    engine = start_engine(replace(config, max_batch=1, engine_args={"max_retries": 2} | config.engine_args))
    try:
        (completion,) = generate(
            engine, [Request([{"role": "user", "content": "Hello"}], Sampling(16, temperature=1))]
        )
    finally:
        engine.close()
    if completion.status != Status.OK and str(completion.error).startswith(("BadRequest", "APIConnection")):
        raise InputError(
            f"A trial call to {config.model} failed. Check the address and settings. {completion.error}"
        )


def rows_per_task(max_tokens: int) -> int:
    return max(1, min(MOST_ROWS_A_TASK, TOKENS_A_TASK // max_tokens))


def engine_pool(config: EngineConfig, settings: ClusterSettings, *, gpus_taken: int = 0) -> Pool:
    if not can(config, Ability.HOLDS_MODEL):
        return light_pool(settings.workers or 1)
    return model_pool(settings, config.tensor_parallel, gpus_taken=gpus_taken)


def engine_step(name: str, config: EngineConfig, pool: Pool, work: Work, requests_a_task: int) -> Step:
    """Actors that each start an engine and call `work(engine, rows)`, on enough tasks to keep it full."""
    if not can(config, Ability.HOLDS_MODEL):
        _try_server(config)
    place = "server" if not can(config, Ability.HOLDS_MODEL) else "gpu" if pool.gpus else "cpu"
    config = replace(config, max_batch=config.max_batch or BATCH_ON[place])
    # A task holds its place until its longest trace ends, so more rows are in hand than the engine runs.
    spare = 2 if requests_a_task > 1 else 1.125
    return Step(
        name, partial(_start, config, work), pool, math.ceil(spare * config.max_batch / requests_a_task)
    )


def _start(config: EngineConfig, work: Work) -> Worker:
    return partial(work, start_engine(config))
