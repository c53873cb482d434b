"""Ray Train around the training loop: workers, checkpoints, recovery, and progress sent to the driver."""

import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import train
from ray.util.queue import Queue

from calib.errors import InputError, JobError
from calib.models.loading import default_device
from calib.storage import Location
from calib.verbal.dataset import TrainingData, measure
from calib.verbal.plan import Diverged, TrainingPlan
from calib.verbal.scale import Scale
from rayjobs.runtime.resources import Pool

RESTARTS = 3
PROBE_ROWS = 4
HISTORY = "history.json"
OUT_OF_MEMORY = (
    "A worker ran out of GPU memory. Lower --micro-batch-size, or add --gradient-checkpointing. "
    "If the model itself does not fit, use --zero-stage 3 or --quantization 4bit."
)

Record = dict[str, Any]


@dataclass
class Assignment:
    plan: TrainingPlan
    scale: Scale
    dataset: TrainingData
    checkpoint_steps: int
    checkpoints: Location  # the workers leave `adapter` and `HISTORY` here when they finish


def fit(assignment: Assignment, pool: Pool, on_record: Callable[[Record], None]) -> None:
    """Train to the end, from the last checkpoint if there is one. `on_record` is called on the driver."""
    from ray.train.torch import TorchConfig, TorchTrainer

    # `train.report` would hold every step for the controller's next poll, so records take a queue.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    records, refusals = (Queue(actor_options={"num_cpus": 0, "label_selector": here}) for _ in range(2))

    def relay() -> None:
        while (record := records.get()) is not None:
            on_record(record)

    has_cuda = pool.gpus and on_a_worker(pool, default_device) == "cuda"  # Ray's GPUs may be only logical
    trainer = TorchTrainer(
        _work,
        torch_config=TorchConfig(backend="nccl" if has_cuda else "gloo"),
        train_loop_config={"assignment": ray.put(assignment), "records": records, "refusals": refusals},
        scaling_config=train.ScalingConfig(
            num_workers=pool.size,
            use_gpu=bool(pool.gpus),
            resources_per_worker=pool.bundle,
            label_selector=pool.label_selector or None,
            placement_strategy="PACK" if pool.gpus else "SPREAD",  # a CPU worker uses all of a node's cores
        ),
        run_config=train.RunConfig(
            name=assignment.checkpoints.name,
            storage_path=str(assignment.checkpoints.parent),
            failure_config=train.FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),
            checkpoint_config=train.CheckpointConfig(num_to_keep=2),
            worker_runtime_env=pool.runtime_env,
            logging_config=train.LoggingConfig(log_level="ERROR"),
        ),
    )
    listener = threading.Thread(target=relay, daemon=True)
    listener.start()
    try:
        trainer.fit()
    except train.TrainingFailedError as error:
        refusals.put(
            JobError(f"Training kept failing. The same command resumes at the last checkpoint.\n{error}")
        )
    finally:
        records.put(None)
        listener.join()
        records.shutdown()
        refusal = None if refusals.empty() else refusals.get()
        refusals.shutdown()
    if refusal:
        raise refusal


def on_a_worker(pool: Pool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it on a worker of the pool's shape, in a process that shares no state with training."""
    task = ray.remote(
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        label_selector=pool.label_selector,
        runtime_env=pool.runtime_env,
    )(function)
    return result_of(task.remote(*arguments))


def result_of(task: ray.ObjectRef) -> Any:
    """Our own errors come back as they were raised, without Ray's traceback."""
    try:
        return ray.get(task)
    except (InputError, JobError) as error:
        raise getattr(error, "cause", error) from None


def _work(config: dict[str, Any]) -> None:
    """An error that a restart would only repeat goes to the driver, and ends the training."""
    import torch

    context, refusals = train.get_context(), config["refusals"]
    if not refusals.empty():
        return
    send = config["records"].put if context.get_world_rank() == 0 else lambda record: None
    try:
        _train(ray.get(config["assignment"]), send)
    except Diverged as error:  # every worker meets it at the same step
        refusals.put(error)
    except (InputError, torch.OutOfMemoryError) as error:
        refusals.put(error if isinstance(error, InputError) else JobError(OUT_OF_MEMORY))
        if context.get_world_size() > 1:
            raise  # the others may be waiting for this worker, and only a restart frees them


def _train(assignment: Assignment, send: Callable[[Record], None]) -> None:
    from calib.verbal.trainer import Trainer

    dataset = assignment.dataset
    trainer = Trainer(assignment.plan, assignment.scale, dataset.training)
    history: dict[str, list[Any]] = {"steps": [], "epochs": []}

    def note(kind: str, record: Record) -> None:
        history[kind].append(record)
        send(record)

    def validate() -> None:
        if dataset.validation:
            metrics = measure(dataset.validation, trainer.read(dataset.validation))
            step = trainer.steps_done
            note("epochs", {"step": step, "epoch": step // trainer.steps_per_epoch, **metrics})

    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            trainer.load(Path(folder))
            history = (Location.of(folder) / HISTORY).read_json()
    else:
        validate()
    while trainer.steps_done < trainer.total_steps:
        note("steps", trainer.step())
        if ends_epoch := trainer.steps_done % trainer.steps_per_epoch == 0:
            validate()
        if ends_epoch or trainer.steps_done % assignment.checkpoint_steps == 0:
            with tempfile.TemporaryDirectory() as folder:
                trainer.save(Path(folder))
                if trainer.rank == 0:
                    (Location.of(folder) / HISTORY).write_json(history)
                train.report(history["steps"][-1], train.Checkpoint.from_directory(folder))

    rows = dataset.training[:PROBE_ROWS]
    probes = list(zip((row.tokens for row in rows), trainer.read(rows)["confidence_mean"], strict=True))
    with tempfile.TemporaryDirectory() as folder:
        trainer.export(Path(folder))
        if trainer.rank == 0:
            Location.of(folder).copy_to(assignment.checkpoints / "adapter")
            (assignment.checkpoints / HISTORY).write_json({**history, "probes": probes})
