"""Which cells to try: a grid, whole or in slabs, or Optuna's proposals. Both come as rounds of trials."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calib.voting.rules import Cdg

Config = dict[str, Any]
Results = Sequence[tuple[Config, dict[str, Any]]]

MOST_SINGLE_CELLS = 128  # a trial costs more than thousands of cells do
SLABS = 32
ROUND_TRIALS = 8


class GridSearch:
    name = "grid"

    def __init__(self, cells: np.ndarray) -> None:
        self.grid = cells
        self.positions: list[float] = np.unique(cells[:, 2]).tolist()
        self.size = len(cells)
        self.trials = self.size if self.size <= MOST_SINGLE_CELLS else SLABS

    def next_round(self, results: Results) -> list[Config]:
        if results:
            return []
        if self.trials == self.size:
            return [Cdg(*cell)._asdict() for cell in self.grid.tolist()]
        edges = [self.size * slab // SLABS for slab in range(SLABS + 1)]
        return [{"first": first, "last": last} for first, last in pairwise(edges)]

    def cells(self, results: Results) -> np.ndarray:
        return self.grid


class OptunaSearch:
    """Seeded, and told whole rounds in a fixed order, so that a resumed search proposes the same again."""

    name = "optuna"

    def __init__(
        self,
        alphas: Sequence[float],
        betas: Sequence[float],
        positions: Sequence[float],
        trials: int,
        seed: int,
    ) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        self.alphas, self.betas = (min(alphas), max(alphas)), (min(betas), max(betas))
        # Tokens are read once, so positions are fixed beforehand: the ends, and whole percents between.
        low, high = min(positions), max(positions)
        self.positions = sorted({low, high, *map(float, range(math.ceil(low), math.ceil(high)))})
        self.grid = np.empty((0, 3))
        self.size = self.trials = trials
        self.told = 0

    def next_round(self, results: Results) -> list[Config]:
        for number in range(self.told, len(results)):
            self.study.tell(number, results[number][1]["accuracy"])
        self.told = len(results)
        return [self._ask()._asdict() for _ in range(min(ROUND_TRIALS, self.trials - self.told))]

    def cells(self, results: Results) -> np.ndarray:
        return np.array([Cdg(**config) for config, _ in results])

    def _ask(self) -> Cdg:
        trial = self.study.ask()
        return Cdg(
            round(trial.suggest_float("alpha", *self.alphas), 4),
            round(trial.suggest_float("beta", *self.betas), 4),
            self.positions[trial.suggest_int("position", 0, len(self.positions) - 1)],
        )
