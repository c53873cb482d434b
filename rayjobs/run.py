"""`run`: a recipe's jobs, one after another on one Ray, into one folder and one report."""

import io
import time
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from typing import Any

from calib.errors import InputError
from calib.models.loading import read_model_config
from calib.report.blocks import Cell, Section, Table
from calib.storage import Location
from rayjobs.console import say
from rayjobs.folder import Outcome, open_folder, planned
from rayjobs.recipe import RecipeStep, load_recipe
from rayjobs.runtime import connect
from rayjobs.settings.base import JobSettings
from rayjobs.settings.run import RunSettings

# Jobs that answer a question lead the report, in this order; those that prepare for them follow.
LEADING = ("evaluate", "cascade", "correct", "vote", "sweep", "sts")


def run(settings: RunSettings) -> Outcome:
    out = Location.of(settings.folder)
    steps = load_recipe(settings.recipe, out, settings.set, wandb=settings.wandb)
    plans = {step.name: _check(step, out) for step in steps}
    if settings.dry_run:
        return planned(settings, steps=plans)

    # Each step logs to W&B as the job that it is.
    with open_folder(settings.model_copy(update={"wandb": False})) as folder, connect():
        outcomes, seconds = {}, {}
        for number, step in enumerate(steps, 1):
            say(f"\nStep {number} of {len(steps)}: {step.name}")
            start = time.monotonic()
            outcomes[step.name] = _run(step.settings)
            seconds[step.name] = round(time.monotonic() - start)
        ranked = sorted(steps, key=lambda step: [*LEADING, step.settings.job].index(step.settings.job))
        sections = [
            replace(section, title=f"{section.title} ({step.name})")
            for step in ranked
            for section in outcomes[step.name].sections
        ]
        rows: list[list[Cell]] = [
            [step.name, step.settings.job, seconds[step.name], outcomes[step.name].sections[0].finding]
            for step in steps
        ]
        table = Table(
            "steps", "What each step found", ["Step", "Job", "Seconds", "Finding"], rows, headline=True
        )
        summary = {
            "groups": [
                {**group, "step": step.name}
                for step in ranked
                for group in outcomes[step.name].summary["groups"]
            ],
            "steps": {
                name: {**outcome.summary, "seconds": seconds[name]} for name, outcome in outcomes.items()
            },
        }
        return folder.finish(summary, Section("Overview", sections[0].finding, [table]), *sections)


def _run(settings: JobSettings) -> Outcome:
    return import_module(f"rayjobs.{settings.job}").run(settings)


def _check(step: RecipeStep, out: Location) -> dict[str, Any]:
    """A step's dry run, so that a mistake in the last step does not wait for the first to finish."""
    values = step.settings.model_dump(mode="json")
    try:
        if f"{out}/" not in repr({**values, "out": None}):
            with redirect_stdout(io.StringIO()):
                return _run(step.settings.model_copy(update={"dry_run": True})).summary
        # It reads an earlier step's results, so only its model can be checked now.
        is_served = values.get("engine") == "openai" or values.get("base_url")
        if (model := values.get("model")) and not is_served and not model.startswith(f"{out}/"):
            read_model_config(model, trust_remote_code=values["trust_remote_code"])
    except InputError as error:
        raise InputError(f"Step {step.name}: {error}") from None
    return {"job": step.settings.job, "settings": values}
