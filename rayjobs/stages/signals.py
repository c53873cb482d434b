"""Signals in a stage: the pool of a model that compares samples, and what the summary says of costs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from calib.engines.protocol import Engine
from calib.estimators.costs import SPENT_TOKENS, mean_tokens, signal_costs
from calib.estimators.protocol import Evidence
from calib.estimators.signals import Signals
from rayjobs.runtime.resources import Pool, capacity, light_pool, model_pool
from rayjobs.settings.generate import GenerateSettings
from rayjobs.settings.score import ScoreSettings
from rayjobs.stages.reader import Reader
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import TraceStore

ROWS_PER_COMPARISON = 64


def engine_work(signals: Signals) -> Callable[[Engine | None, pa.Table], pa.Table]:
    """Our own grouping takes microseconds, so only a model that compares needs a step of its own."""
    return signals.gather if signals.compares_by_model else signals.score


def with_comparison(
    settings: GenerateSettings | ScoreSettings, signals: Signals | None, first: Callable[[int], list[Step]]
) -> list[Step]:
    """The steps that `first(gpus_taken)` makes, and then ours, on GPUs if those steps can spare some."""
    if not (signals and signals.compares_by_model):
        return first(0)
    size, steps = settings.compare_workers, first(0)
    least = sum(step.pool.gpus * (settings.workers or 1) for step in steps)
    if settings.device != "cpu" and capacity("GPU") >= least + size:
        steps, pool = first(size), Pool(size, gpus=1)
    else:
        on_cpus = model_pool(settings.model_copy(update={"device": "cpu", "workers": size}))
        pool = replace(on_cpus, cpus=light_pool(size, beside=_together(steps)).cpus)
    return [*steps, Step("Compare", partial(Worker, signals.finish), pool, 1, ROWS_PER_COMPARISON)]


def summarise_signals(signals: Signals | None, reader: Reader, store: TraceStore) -> dict[str, Any]:
    if not (signals and (signals.estimators or signals.policy)):
        return {}
    tokens = reader.call(lambda _: mean_tokens(store.pieces([SPENT_TOKENS])))
    stated = ["verbal"] * (Evidence.STATED in signals.needs)
    costs = signal_costs([*signals.estimators, *stated], tokens, signals.options.samples, signals.given)
    if stated:
        costs["confidence"] = (costs.get if "verbal" in signals.estimators else costs.pop)(
            "signal_verbal", {}
        )
    return {"signal_costs": costs, "signal_options": signals.resolved["signal_options"]}


def _together(steps: list[Step]) -> Pool:
    return Pool(sum(step.pool.size * step.pool.cpus for step in steps if not step.pool.gpus))
