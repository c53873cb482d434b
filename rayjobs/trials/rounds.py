"""A search in rounds, as Tune's searcher. Finished trials are stored, and a rerun skips them.

Tune's own restore is not used, since it cannot take up a search whose later rounds are still unknown.
"""

import hashlib
import json
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray.tune.search import Searcher

from calib.storage import Location, plain

Config = dict[str, Any]
Metrics = dict[str, Any]
Results = list[tuple[Config, Metrics]]

RETRIES = 2  # for a lost node; a trial is pure, so it can simply run again


def config_key(config: Config) -> str:
    return hashlib.sha256(json.dumps(plain(config), sort_keys=True).encode()).hexdigest()[:16]


class Rounds(Searcher):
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
        self.failure: str | None = None
        self._turn_rounds()

    @property
    def is_over(self) -> bool:
        return bool(self.failure) or not self.round

    def suggest(self, trial_id: str) -> Config | str | None:
        if self.is_over:
            return Searcher.FINISHED
        if not self.waiting:
            return None
        self.running[trial_id] = self.waiting.popleft()
        return self.running[trial_id]

    def on_trial_result(self, trial_id: str, result: Metrics) -> None:
        if result["is_last"]:
            self.on_trial_complete(trial_id, result)

    def on_trial_complete(self, trial_id: str, result: Metrics | None = None, error: bool = False) -> None:
        if (config := self.running.pop(trial_id, None)) is None:  # its last result came first
            return
        key = config_key(config)
        if error or result is None:
            # Tune's own retries skip a trial whose actor was lost before it began.
            self.losses[key] += 1
            if self.losses[key] > RETRIES:
                self.failure = "its workers keep dying"
            self.waiting.appendleft(config)
        elif "failure" in result:
            self.failure = result["failure"]
            self.waiting.append(config)
        else:
            ended_early = {} if result["is_last"] else {"ended_early": True}
            self.finished[key] = json.loads(result["metrics_json"]) | ended_early
            (self.store / f"{key}.json").write_bytes(json.dumps(self.finished[key]).encode())
            self.advance(1)
            self._turn_rounds()

    def _turn_rounds(self) -> None:
        while not self.waiting and not self.running:
            self.results += [(config, self.finished[config_key(config)]) for config in self.round]
            self.round = self.next_round(self.results)
            if not self.round:
                return
            missing = {key: each for each in self.round if (key := config_key(each)) not in self.finished}
            self.waiting.extend(missing.values())
            if known := len(self.round) - len(missing):
                self.advance(known)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore that is never made."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()
