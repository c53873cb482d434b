"""The one Ray Tune driver: rounds of trials on reused actors, over data in the object store.

A finished trial is stored under its configuration, and a rerun replays the rounds and skips those.
Tune's own restore is not used, since it cannot take up a search whose later rounds are still unknown.
"""

import hashlib
import json
import os
import sys
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.execution import tune_controller
from ray.tune.logger import TBXLoggerCallback
from ray.tune.search import Searcher

from calib.errors import JobError
from calib.storage import Location, plain
from rayjobs.cli.console import progress
from rayjobs.runtime import usable_cores
from rayjobs.runtime.resources import Pool, capacity
from rayjobs.runtime.scheduling import await_workers

Config = dict[str, Any]
Metrics = dict[str, Any]
Results = list[tuple[Config, Metrics]]
Trial = Callable[[Config, Any], Metrics]

RETRIES = 2  # for a lost node; a trial is pure, so it can simply run again
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_trials(
    location: Location,
    trial: Trial,
    shared: Any,
    next_round: Callable[[Results], list[Config]],
    *,
    total: int,
    workers: int | None = None,
    wait_minutes: float = 20,
    holds_cpu: bool = True,
) -> Results:
    """Run `trial(config, shared)` for each config of each round, and return all in the order proposed.

    `next_round` gets the results so far once all are in, and returns [] to finish. It must propose
    the same again on a rerun. Metrics are JSON values; TensorBoard shows the numbers among them.
    A trial that only waits for other workers passes `holds_cpu=False`, and runs on the driver's node.
    """
    with progress("Trials", total) as advance:
        rounds = _Rounds(location / "finished", next_round, advance)
        if rounds.waiting:
            worker = tune.with_parameters(_Worker, trial=trial, shared=shared)
            if holds_cpu:
                await_workers([pool := Pool(1)], location.parent, wait_minutes)
                place = tune.PlacementGroupFactory([pool.bundle], bundle_label_selector=[pool.label_selector])
            else:
                place = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
            worker = tune.with_resources(worker, place)
            worker.__name__ = worker.__qualname__ = "Trial"  # its name in the dashboard
            with (
                patch.dict(os.environ, TUNE_SETTINGS),
                patch.object(tune_controller, "_ObjectCache", _IdleActors),
            ):
                _tuner(location, worker, rounds, workers or real_cores()).fit()
            if rounds.waiting or rounds.running:
                cause = rounds.fault or "it was stopped"
                raise JobError(f"A trial did not finish: {cause}. Run the same command again to resume.")
    return rounds.results


def _tuner(location: Location, worker: type[tune.Trainable], rounds: "_Rounds", workers: int) -> tune.Tuner:
    return tune.Tuner(
        worker,
        tune_config=tune.TuneConfig(
            search_alg=rounds,
            num_samples=-1,
            max_concurrent_trials=workers,
            reuse_actors=True,
            trial_dirname_creator=lambda started: f"trial_{_key(started.config)}",
        ),
        run_config=tune.RunConfig(
            name=location.name,
            storage_path=location.parent.path,
            storage_filesystem=location.filesystem,
            callbacks=[_tensorboard()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )


def _tensorboard() -> TBXLoggerCallback:
    """tensorboardX imports torch if it can, for one type hint, and that takes longer than most sweeps."""
    if "torch" in sys.modules:
        return TBXLoggerCallback()
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return TBXLoggerCallback()
    finally:
        del sys.modules["torch"]


def real_cores() -> int:
    """Nodes may advertise more CPUs than their machine has, and each actor takes seconds to start."""
    machines = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    return max(1, capacity("CPU") if len(machines) > 1 else min(capacity("CPU"), usable_cores()))


def _key(config: Config) -> str:
    return hashlib.sha256(json.dumps(plain(config), sort_keys=True).encode()).hexdigest()[:16]


class _Worker(tune.Trainable):
    def setup(self, config: Config, trial: Trial, shared: Any) -> None:
        self.trial, self.shared = trial, shared

    def reset_config(self, new_config: Config) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            metrics = plain(self.trial(self.config, self.shared))
        except Exception as error:  # it would happen again; only a lost actor is worth a retry
            traceback.print_exc()
            return {"fault": f"{type(error).__name__}: {error}", "done": True}
        numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
        # As text, the whole result passes Tune's loggers untouched.
        return {**numbers, "metrics_json": json.dumps(metrics), "done": True}


class _IdleActors(tune_controller._ObjectCache):
    """Tune ends all idle actors but one, so each round would start the others again. This keeps them."""

    def cache_object(self, key: Any, actor: Any) -> bool:
        self._cached_objects[key].append(actor)
        self._num_cached_objects += 1
        return True

    def flush_cached_objects(self, force_all: bool = False) -> Iterator[Any]:
        return super().flush_cached_objects(force_all) if force_all else iter(())


class _Rounds(Searcher):
    """Hands Tune one round's missing trials, and the next round's only when all of those are in."""

    def __init__(
        self, store: Location, next_round: Callable[[Results], list[Config]], advance: Callable[[int], None]
    ) -> None:
        super().__init__(metric="done", mode="max")
        self.store, self.next_round, self.advance = store, next_round, advance
        self.finished = {file.name.removesuffix(".json"): file.read_json() for file in store.files(".json")}
        self.results: Results = []
        self.round: list[Config] = []
        self.waiting: deque[Config] = deque()
        self.running: dict[str, Config] = {}
        self.losses: Counter[str] = Counter()
        self.fault: str | None = None
        self._turn_rounds()

    def suggest(self, trial_id: str) -> Config | str | None:
        if self.fault or not self.round:
            return Searcher.FINISHED
        if not self.waiting:
            return None
        self.running[trial_id] = self.waiting.popleft()
        return self.running[trial_id]

    def on_trial_complete(self, trial_id: str, result: Metrics | None = None, error: bool = False) -> None:
        if (config := self.running.pop(trial_id, None)) is None:  # a lost actor can fail a trial twice
            return
        key = _key(config)
        if error or result is None:
            # Tune's own retries skip a trial whose actor was lost before it began.
            self.losses[key] += 1
            if self.losses[key] > RETRIES:
                self.fault = "its workers keep dying"
            self.waiting.appendleft(config)
            return
        if "fault" in result:
            self.fault = result["fault"]
            self.waiting.append(config)
            return
        (self.store / f"{key}.json").write_bytes(result["metrics_json"].encode())
        self.finished[key] = json.loads(result["metrics_json"])
        self.advance(1)
        self._turn_rounds()

    def _turn_rounds(self) -> None:
        while not self.waiting and not self.running:
            self.results += [(config, self.finished[_key(config)]) for config in self.round]
            self.round = self.next_round(self.results)
            if not self.round:
                return
            missing = {key: config for config in self.round if (key := _key(config)) not in self.finished}
            self.waiting.extend(missing.values())
            if known := len(self.round) - len(missing):
                self.advance(known)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore that is never made."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        with open(checkpoint_path, "wb"):
            pass
