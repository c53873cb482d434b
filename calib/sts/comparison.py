"""Every method fitted, and judged beside the others on records that its fit never saw."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import asdict, dataclass
from typing import NamedTuple

from calib.sts.calibration import Calibration
from calib.sts.fit import BINS, Grid, TemperatureFit, fit_temperatures
from calib.sts.judgement import Change, Score, change, score
from calib.sts.methods import FOLDS, METHODS, REFERENCES, Calibrate, Calibrator, out_of_fold
from calib.sts.records import Records
from calib.sts.replay import Simulation, replay
from calib.sts.step_costs import DEFAULT_COSTS, StepCosts

CROSS_VALIDATED = "held-out folds"
NO_ESTIMATE = (
    "The engines' own estimate is left out, since not all of these records hold top_log_odds. "
    "A new run of `calib speculate` records them."
)


@dataclass
class Comparison:
    """On one set of records, by method. Raw has no change, and the references have only replays."""

    size: int
    scores: dict[str, Score]
    replays: dict[str, Simulation]

    @property
    def changes(self) -> dict[str, Change]:
        return {name: change(self.scores["raw"], each) for name, each in self.scores.items() if name != "raw"}

    @property
    def note(self) -> str | None:
        return None if "engine_estimate" in self.replays else NO_ESTIMATE

    def summary(self) -> dict[str, object]:
        changes = {name: each.summary() for name, each in self.changes.items()}
        return {
            "n": self.size,
            **{name: each.summary() | changes.get(name, {}) for name, each in self.scores.items()},
            "simulated": {name: asdict(each) for name, each in self.replays.items()},
            "note": self.note,
        }


class _Judged(NamedTuple):
    calibration: Calibration
    scores: dict[str, Score]  # by set
    replays: dict[str, Simulation]


class Study:
    """Judges on each set of `held_out`, or without any by cross-validation on `records`."""

    def __init__(
        self,
        records: Records,
        held_out: Mapping[str, Records],
        grid: Grid | None = None,
        bins: int = BINS,
        costs: StepCosts = DEFAULT_COSTS,
    ) -> None:
        self.records, self.held_out, self.grid, self.bins, self.costs = records, held_out, grid, bins, costs
        self.sets = held_out or {CROSS_VALIDATED: records}
        self.judged_on = "held-out records" if held_out else f"{FOLDS}-fold cross-validation"

    def start(self, search: Callable[[], TemperatureFit], pool: Executor) -> TemperatureFit:
        """Search for the temperatures in this thread, while `pool` does the rest and then goes on."""
        found: Future[Calibration] = Future()
        try:
            self._judged = {
                name: pool.submit(self._judge, method, lambda _: found.result())
                for name, method in METHODS.items()
            }
            self._references = {name: pool.submit(self._replay_references, name) for name in self.sets}
            fit = search()
            found.set_result(fit.calibration)
        finally:
            found.cancel()  # after a failed search, no thread is left waiting
        return fit

    def calibration(self, method: str) -> Calibration:
        return self._judged[method].result().calibration

    def comparisons(self) -> dict[str, Comparison]:
        judged = {method: future.result() for method, future in self._judged.items()}
        return {
            name: Comparison(
                len(records),
                {method: each.scores[name] for method, each in judged.items()},
                {method: each.replays[name] for method, each in judged.items()}
                | self._references[name].result(),
            )
            for name, records in self.sets.items()
        }

    def _judge(self, method: Calibrator, search: Calibrate) -> _Judged:
        judged = _Judged(method.fit(self.records, search), {}, {})
        for name, records in self.sets.items():
            if self.held_out:
                confidence = judged.calibration.confidence(records.logits)
            else:
                confidence = out_of_fold(records, lambda rest: method.fit(rest, self._search_here))
            judged.scores[name] = score(records, confidence, self.bins)
            judged.replays[name] = replay(records, confidence, self.costs)
        return judged

    def _search_here(self, records: Records) -> Calibration:
        return fit_temperatures(records, self.grid, self.bins).calibration

    def _replay_references(self, set_name: str) -> dict[str, Simulation]:
        records = self.sets[set_name]
        return {
            name: replay(records, confidence, self.costs)
            for name, reference in REFERENCES.items()
            if (confidence := reference.confidence(records)) is not None
        }
