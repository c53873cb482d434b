"""`tune`: Ray Tune runs `train` for each combination of a grid, and the best adapter is kept."""

import io
import itertools
import re
from contextlib import redirect_stdout
from typing import Any

import ray

from calib.errors import InputError, JobError
from calib.storage import Location
from calib.verbal.plan import Diverged
from calib.verbal.prompts import PROMPTS
from calib.verbal.report.training import tuning_section
from rayjobs import train
from rayjobs.runs.folder import Outcome, open_folder, planned
from rayjobs.runtime import connect
from rayjobs.runtime.resources import model_pool, requested
from rayjobs.settings.loading import build_settings
from rayjobs.settings.train import TrainSettings
from rayjobs.settings.tune import TuneSettings
from rayjobs.training.workers import result_of
from rayjobs.trials.driver import Config, Metrics, run_trials


def run(settings: TuneSettings) -> Outcome:
    trials = _trials(settings)
    with redirect_stdout(io.StringIO()):
        plans = [train.run(trial.model_copy(update={"dry_run": True})).summary for trial in trials.values()]
    if not plans[0]["validation_rows"]:
        raise InputError(
            "tune compares trials on held-out questions, and there are none. Raise --validation."
        )
    if settings.dry_run:
        samples = sum(plan["samples"] for plan in plans)
        return planned(settings, samples=samples, trials=list(trials), resources=requested(settings))

    with open_folder(settings, {"the rows' digest": plans[0]["rows_digest"]}) as folder, connect():
        model_pool(settings)  # refuses what could never be scheduled
        configs = [{"name": name} for name in trials]
        results = run_trials(
            folder / "trials",
            _trial,
            (trials, ray.get_runtime_context().get_node_id()),
            lambda done: [] if done else configs,
            total=len(trials),
            workers=settings.parallel,
            holds_cpu=False,
        )
        groups = [
            {
                **config,
                "settings": trials[config["name"]].model_dump(include=set(settings.grid)),
                "folder": trials[config["name"]].folder,
                **metrics,
            }
            for config, metrics in results
        ]
        groups.sort(key=lambda group: group.get("brier", float("inf")))
        if "error" in groups[0]:
            raise JobError(f"Every trial diverged. {groups[0]['error']}")
        best = trials[groups[0]["name"]]
        if settings.merge:
            train.run(best.model_copy(update={"merge": True}))
        for name in ("adapter", "merged"):
            (folder / name).delete()  # a larger grid may have found a better one
            (Location.of(best.folder) / name).copy_to(folder / name)
        return folder.finish({"groups": groups}, tuning_section(groups, plans[0]["validation_rows"]))


def _trials(settings: TuneSettings) -> dict[str, TrainSettings]:
    """Each trial's settings, by its name. Paths are made absolute, since it runs in another process."""
    shared = settings.model_dump(exclude={"grid", "parallel", "out", "dry_run", "wandb", "merge"})
    shared["inputs"] = [str(Location.of(source)) for source in settings.inputs]
    for name in ("model", "adapter", "prompt", "deepspeed"):
        if shared[name] and shared[name] not in PROMPTS and Location.of(shared[name]).exists():
            shared[name] = str(Location.of(shared[name]))
    trials: dict[str, Any] = {}
    for combination in itertools.product(*settings.grid.values()):
        trial = build_settings("train", shared, dict(zip(settings.grid, combination, strict=True)))
        name = " ".join(f"{key}={getattr(trial, key)}" for key in sorted(settings.grid))
        out = Location.of(settings.folder) / "runs" / re.sub(r"[^\w.-]+", "-", name)
        trials[name] = trial.model_copy(update={"out": str(out)})
    return trials


def _trial(config: Config, shared: tuple[dict[str, TrainSettings], str]) -> Metrics:
    trials, driver = shared
    # Outside the trial's placement group, and beside the driver: Ray Train's controller must outlive workers.
    task = _train.options(scheduling_strategy="DEFAULT", label_selector={"ray.io/node-id": driver})
    return result_of(task.remote(trials[config["name"]]))


@ray.remote(num_cpus=0)
def _train(settings: TrainSettings) -> Metrics:
    try:
        with redirect_stdout(io.StringIO()):
            (result,) = train.run(settings).summary["groups"]
    except Diverged as error:
        return {"error": str(error)}
    return {name: result["epochs"][-1][f"{result['readout']}_{name}"] for name in ("brier", "ece", "auroc")}
