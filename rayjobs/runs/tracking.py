"""Weights & Biases: one run for each job. The key stays in the environment, where wandb finds it."""

import hashlib
import io
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from calib.errors import InputError
from calib.report.blocks import Chart, Section, Table, format_cell
from calib.report.comparison import numbers_in
from calib.storage import Location
from rayjobs.settings.base import JobSettings

_open_runs: dict[str, Any] = {}


def start_run(settings: JobSettings) -> Any:
    """The job's run, begun on the first call. A resumed job continues the run that it had."""
    folder = Location.of(settings.folder)
    if folder.address not in _open_runs:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        try:
            _open_runs[folder.address] = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "calib"),
                id=hashlib.sha256(f"{folder} {settings.identity()}".encode()).hexdigest()[:16],
                resume="allow",
                reinit="create_new",
                name=os.environ.get("WANDB_NAME", f"{folder.parent.name}/{folder.name}"),
                job_type=settings.job,
                config=settings.model_dump(mode="json"),
                dir=os.environ.get("WANDB_DIR", folder.path if folder.is_local else tempfile.gettempdir()),
                # The driver's hardware says nothing of the workers', and its probe asks cloud metadata.
                settings=wandb.Settings(console="off", quiet=True, x_disable_stats=True, x_disable_meta=True),
            )
        except wandb.Error as error:
            raise InputError(
                f"--wandb cannot start: {error}\nSet WANDB_API_KEY, or WANDB_MODE=offline to upload later."
            ) from None
    return _open_runs[folder.address]


def log_step(settings: JobSettings, metrics: Mapping[str, Any], step: int) -> None:
    """One point of a curve, such as an epoch's metrics. Call it on the driver."""
    if settings.wandb:
        # Our own axis: wandb would drop the steps that a resumed job repeats.
        run = start_run(settings)
        for name in metrics:
            run.define_metric(name, step_metric="step")
        run.log({**metrics, "step": step})


def log_run(settings: JobSettings, summary: Mapping[str, Any], sections: Sequence[Section]) -> None:
    """Log the job's metrics, tables and figures, and end its run."""
    run = start_run(settings)
    try:
        run.log({key: item for section in sections for key, item in _media(section).items()})
        metrics = numbers_in(summary)
        for group in summary.get("groups", []):
            prefix = f"{group['name']}/" if len(summary["groups"]) > 1 else ""
            metrics |= {prefix + name: value for name, value in numbers_in(group).items()}
        run.summary.update(metrics | {"finding": sections[0].finding})
    finally:
        _open_runs.pop(Location.of(settings.folder).address).finish()


def _media(section: Section) -> dict[str, Any]:
    import wandb
    from PIL import Image

    from calib.report.figures import render
    from calib.report.page import file_stem

    media: dict[str, Any] = {}
    styles: dict[str, int] = {}
    for block in section.blocks:
        if isinstance(block, Chart):
            image = Image.open(io.BytesIO(render(block, ["png"], styles)["png"]))
            item, kind = wandb.Image(image, caption=block.title), "figure"
        elif isinstance(block, Table):
            item, kind = wandb.Table(block.columns, _one_type_a_column(block)), "table"
        else:
            continue
        # wandb makes file names of these keys.
        media[f"{file_stem(section.title)}/{kind}-{len(media) + 1}-{file_stem(block.name)}"] = item
    return media


def _one_type_a_column(table: Table) -> list[list[Any]]:
    textual = [any(isinstance(cell, str) for cell in column) for column in zip(*table.rows, strict=True)]
    return [
        [format_cell(cell) if is_text else cell for cell, is_text in zip(row, textual, strict=True)]
        for row in table.rows
    ]
