"""Keeping trials' actors from one round to the next.

Tune ends all idle actors but one. So a finished trial is left open, with its actor, until another needs that.
"""

from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from rayjobs.trials.rounds import Metrics, Rounds


class HoldFinished(FIFOScheduler):
    def __init__(self) -> None:
        super().__init__()
        self.held: list[Trial] = []

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Metrics) -> str:
        if not result["is_last"]:
            return self.CONTINUE
        self.controller = tune_controller
        self.held.append(trial)
        return self.NOOP

    def release_one(self) -> None:
        self.controller.stop_trial(self.held.pop())


class ReleaseWhenNeeded(Callback):
    """Ends held trials one at a time, each just before Tune looks for a trial to start."""

    def __init__(self, scheduler: HoldFinished, rounds: Rounds) -> None:
        self.scheduler, self.rounds = scheduler, rounds
        self.handing_over = False

    def on_step_begin(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        while self.scheduler.held and self.rounds.is_over:
            self.scheduler.release_one()
        if self.handing_over or not self.scheduler.held:
            return
        # A pending trial's own actor may take long to start, or never find room.
        if self.rounds.waiting or any(trial.status == Trial.PENDING for trial in trials):
            self.handing_over = True
            self.scheduler.release_one()

    def on_trial_start(self, *_: Any, **__: Any) -> None:
        self.handing_over = False

    on_trial_error = on_trial_start
