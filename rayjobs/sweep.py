"""`sweep`: Ray Tune searches CDG's weights, and the best cell is judged on other questions."""

import hashlib
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from calib.errors import InputError
from calib.storage import plain
from calib.traces.schema import write_parquet
from calib.voting.cells import Sums, grid, score_trial
from calib.voting.poll import Poll
from calib.voting.report.sweep import sweep_section
from calib.voting.search import GridSearch, OptunaSearch
from calib.voting.sweep import Sweep
from calib.voting.weights import Weights
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime import connect
from rayjobs.settings.sweep import SweepSettings
from rayjobs.stages.sample_sets import PollSource

SCORES_A_WORKER = 200_000_000  # about as long as another actor takes to start


def run(settings: SweepSettings) -> Outcome:
    axes = settings.alphas, settings.betas, settings.positions
    search = (
        GridSearch(grid(*axes))
        if settings.search == "grid"
        else OptunaSearch(*axes, settings.trials, settings.seed)
    )
    source = PollSource(settings)
    if settings.dry_run:
        return planned(settings, **source.plan, cells=search.size, trials=search.trials)
    with ExitStack() as stack:
        if source.is_large:
            stack.enter_context(connect())
        polls = source.read(search.positions)
        sweeps = [Sweep.of(own, settings.folds, settings.seed) for own in _by_model(polls)]
        folder = stack.enter_context(open_folder(settings))
        stack.enter_context(connect())
        from rayjobs.trials.driver import real_cores, run_trials

        sums = [one for sweep in sweeps for one in sweep.sums]
        scores = search.size * sum(one.means.size for one in sums)
        results = run_trials(
            folder / "tune" / _digest(sums),
            score_trial,
            (sums, search.grid),
            search.next_round,
            total=search.trials,
            workers=settings.workers or min(real_cores(), 1 + scores // SCORES_A_WORKER),
            wait_minutes=settings.wait_minutes,
        )
        cells = search.cells(results)
        by_poll = (
            np.concatenate(slabs)
            for slabs in zip(*(metrics["counts"] for _, metrics in results), strict=True)
        )
        weights = Weights(preset=settings.preset)
        models: list[dict[str, Any]] = []
        tables = []
        for sweep in sweeps:
            counts = [next(by_poll) for _ in sweep.polls]
            preset = weights.preset_for(sweep.polls[0])
            suggested = {"suggested_beta": preset.suggested_beta if preset else None}
            models.append(sweep.judge(cells, counts, weights.choose(sweep.polls[0])[0]) | suggested)
            tables.append(sweep.table(cells, counts))
        write_parquet(pa.concat_tables(tables), folder / "cells.parquet")
        summary = {
            "search": settings.search,
            "cells": search.size,
            "trials": search.trials,
            "groups": [group for model in models for group in model.pop("groups")],
            "models": models,
            "skipped": [poll.name for poll in polls if not _can_sweep(poll)],
        }
        return folder.finish(summary, sweep_section(plain(summary), tables))


def _can_sweep(poll: Poll) -> bool:
    return "gain" in poll.features and bool((poll.verdict >= 0).any())


def _by_model(polls: list[Poll]) -> list[list[Poll]]:
    models: dict[str, list[Poll]] = {}
    for poll in filter(_can_sweep, polls):
        models.setdefault(poll.system, []).append(poll)
    if models:
        return list(models.values())
    if any("gain" in poll.features for poll in polls):
        raise InputError(
            "A sweep needs answers with `gold` or `correct`. Add either, or name it with --column."
        )
    raise InputError(
        "A sweep needs the column `token_confidence`. `calib generate --mode reasoning` records it."
    )


def _digest(sums: list[Sums]) -> str:
    """Trials are stored under this, so that those of an input that has since grown are never reused."""
    return hashlib.sha256(b"".join(map(bytes, sums))).hexdigest()[:8]
