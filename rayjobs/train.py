"""`calib train`: graded answers in, a checked LoRA adapter out."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from typing import Any

from calib.errors import InputError, JobError
from calib.models.chat import Chat
from calib.models.loading import load_tokenizer, read_model_config, resolve_adapter, resolve_model
from calib.storage import Location
from calib.traces.readers import read_traces
from calib.verbal.dataset import COLUMNS, TrainingData, build_dataset
from calib.verbal.elicitation import ELICITATION_FILE, Elicitation, load_elicitation
from calib.verbal.plan import TrainingPlan
from calib.verbal.preflight import check_plan, read_deepspeed_file
from calib.verbal.report.training import training_section
from rayjobs.cli.console import progress, say
from rayjobs.runs.folder import Outcome, RunFolder, open_folder, planned
from rayjobs.runs.tracking import log_step
from rayjobs.runtime import connect
from rayjobs.runtime.resources import Pool, model_pool, requested
from rayjobs.runtime.scheduling import await_workers
from rayjobs.settings.train import TrainSettings
from rayjobs.training.workers import HISTORY, PROBE_ROWS, Assignment, Record, fit, on_a_worker


def run(settings: TrainSettings) -> Outcome:
    table = read_traces(settings.inputs, required=COLUMNS, columns=COLUMNS, rename=settings.column, apart=())
    # Sorted, so that the order in which `generate` happened to finish rows does not change the adapter.
    table = table.select(COLUMNS).sort_by([(name, "ascending") for name in COLUMNS])
    config = read_model_config(settings.model, trust_remote_code=settings.trust_remote_code)
    plan = _plan(settings)
    chat = Chat(load_tokenizer(plan.model, trust_remote_code=plan.trust_remote_code), settings.template_args)
    # sot's targets are so broad that their mean stays within 0.37 to 0.63. Only their peak is calibrated.
    readout = settings.readout or ("stated" if plan.loss == "sot" else None)
    elicitation = load_elicitation(
        chat, plan.adapter, model=plan.model, prompt=settings.prompt, scale=settings.scale, readout=readout
    )
    context = config.get("max_position_embeddings") or config.get("n_positions") or settings.max_length
    longest = min(settings.max_length, context)
    dataset = build_dataset(
        table, chat, elicitation, validation=settings.validation, max_length=longest, seed=plan.seed
    )
    counts: dict[str, Any] = {
        "rows": len(dataset.training),
        "validation_rows": len(dataset.validation),
        "left_out": dataset.left_out,
        "steps": plan.steps_per_epoch(len(dataset.training)) * plan.epochs,
        "scale": elicitation.scale.name,
        "readout": elicitation.readout,
        "rows_digest": hashlib.sha256(repr(table.to_pydict()).encode()).hexdigest()[:16],
    }
    if settings.dry_run:
        return planned(
            settings, samples=counts["rows"] * plan.epochs, resources=requested(settings), **counts
        )
    resolved = {
        "the prompt": asdict(elicitation),
        "the DeepSpeed file": plan.deepspeed,
        "the rows' digest": counts["rows_digest"],
    }
    with open_folder(settings, resolved) as folder:
        if not (folder / HISTORY).exists() or (
            settings.merge and not (folder / "merged" / ELICITATION_FILE).exists()
        ):
            with connect(), _unbound_on_early_failure(folder):
                _train_and_publish(settings, folder, plan, elicitation, dataset)
        history = (folder / HISTORY).read_json()
        group = {"name": settings.model, **counts, **history, "steps": counts["steps"]}
        group |= {"adapter": str(folder / "adapter"), "final_loss": history["steps"][-1]["loss"]}
        return folder.finish({"groups": [group]}, training_section(group, history["steps"]))


def _plan(settings: TrainSettings) -> TrainingPlan:
    values = settings.model_dump(include={field.name for field in fields(TrainingPlan)})
    values |= {"model": resolve_model(settings.model), "lora_targets": tuple(settings.lora_targets)}
    if settings.adapter:
        values["adapter"] = resolve_adapter(settings.adapter)
    if settings.deepspeed:
        values["deepspeed"], replaced = read_deepspeed_file(settings.deepspeed)
        if replaced:
            say(f"calib's own settings replace these keys of {settings.deepspeed}: {', '.join(replaced)}.")
    plan = TrainingPlan(**values)
    check_plan(plan)
    return plan


@contextmanager
def _unbound_on_early_failure(folder: RunFolder) -> Iterator[None]:
    """With nothing to resume, no file may tie the folder to the settings that failed."""
    try:
        yield
    except (InputError, JobError):
        if not (folder / HISTORY).exists() and not _has_checkpoint(folder / "checkpoints"):
            for name in ("checkpoints", "tensorboard"):
                (folder / name).delete()
        raise


def _has_checkpoint(checkpoints: Location) -> bool:
    return bool(checkpoints.files(".pt", recursive=True))


def _train_and_publish(
    settings: TrainSettings,
    folder: RunFolder,
    plan: TrainingPlan,
    elicitation: Elicitation,
    dataset: TrainingData,
) -> None:
    from calib.verbal.export import publish_adapter, publish_merged

    checkpoints = folder / "checkpoints"
    pool = _pool(settings, checkpoints)
    if not (folder / HISTORY).exists():
        if not (checkpoints / HISTORY).exists():
            _fit(
                settings,
                Assignment(plan, elicitation.scale, dataset, settings.checkpoint_steps, checkpoints),
                pool,
            )
        history = (checkpoints / HISTORY).read_json()
        arguments = (plan, elicitation, history.pop("probes"), checkpoints / "adapter", folder / "adapter")
        gap = on_a_worker(pool, publish_adapter, *arguments)
        (folder / HISTORY).write_json({**history, "workers": pool.size, "reload_gap": gap})
    if settings.merge:
        rows = [row.tokens for row in dataset.training[:PROBE_ROWS]]
        on_a_worker(pool, publish_merged, plan, elicitation, rows, folder / "adapter", folder / "merged")
    checkpoints.delete()


def _pool(settings: TrainSettings, checkpoints: Location) -> Pool:
    """A ZeRO checkpoint loads only on as many workers as wrote it."""
    note = checkpoints / "workers.json"
    begun = note.exists() and _has_checkpoint(checkpoints)
    workers = note.read_json() if begun else settings.workers
    if settings.workers not in (None, workers):
        raise InputError(
            f"{checkpoints} was written by {workers} workers. Pass --workers {workers}, or another --out."
        )
    pool = model_pool(settings.model_copy(update={"workers": workers}))
    pool = replace(pool, size=workers or min(pool.size, settings.batch_size))
    note.write_json(pool.size)
    return pool


def _fit(settings: TrainSettings, assignment: Assignment, pool: Pool) -> None:
    say(f"train: {pool.size} x {pool.bundle}")
    await_workers([pool] * pool.size, assignment.checkpoints.parent, settings.wait_minutes)
    total = assignment.plan.steps_per_epoch(len(assignment.dataset.training)) * assignment.plan.epochs
    furthest = 0
    with (
        progress("train", total) as advance,
        _tensorboard(assignment.checkpoints.parent / "tensorboard") as board,
    ):

        def on_record(record: Record) -> None:
            nonlocal furthest
            step = record.pop("step")
            if step > furthest:  # a restart repeats some
                advance(step - furthest)
                furthest = step
            metrics = {name: value for name, value in record.items() if value is not None}
            log_step(settings, metrics, step)
            for name, value in metrics.items():
                board.add_scalar(name, value, step)

        fit(assignment, pool, on_record)


@contextmanager
def _tensorboard(folder: Location) -> Iterator[Any]:
    """A writer that can be watched live in a local folder. A bucket gets its file at the end."""
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as scratch:
        try:
            with SummaryWriter(folder.path if folder.is_local else scratch, flush_secs=10) as writer:
                yield writer
        finally:
            Location.of(scratch).copy_to(folder)
