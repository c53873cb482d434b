"""Shards through a chain of Ray Data actor pools. Only their names travel."""

import logging
import math
import os
import warnings
from collections.abc import Generator, Sequence
from typing import Any

import pyarrow as pa

from rayjobs.runtime.errors import as_row
from rayjobs.stages.replica import Assignment, Replica, Task
from rayjobs.stages.shards import Attempt, Shard
from rayjobs.stages.step import Step

TASK_RETRIES = 3
SAVE_SECONDS = float(os.environ.get("CALIB_SAVE_SECONDS", 30))


def quiet(dataset: Any) -> Any:
    """The data set, without Ray Data's own progress bars and log."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    return dataset


def stream(
    attempt: Attempt, shards: Sequence[Shard], steps: Sequence[Step], monitor: Any
) -> Generator[dict[str, bytes], None, None]:
    """Each shard's `Task` or error as a row, in the order of finishing."""
    import ray.data  # a second that a dry run or a finished one need not spend

    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the only way to bound retries
    names = [pa.Table.from_pylist([as_row(Task(shard, {}))]) for shard in shards]
    dataset = quiet(ray.data.from_blocks(names))
    context = dataset.context
    context.execution_no_progress_timeout_s = -1  # one long trace can take an hour
    # By default a pool is full at 1.75 times its concurrency, so it would give GPUs back and never regrow.
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    context.max_consecutive_actor_init_deaths = TASK_RETRIES + sum(step.pool.size for step in steps)
    for step in steps:
        size = min(step.pool.size, len(shards))
        # Small jobs are spread over the pool, not taken whole by the first actor to start.
        in_hand = min(step.shards_in_hand, math.ceil(len(shards) / size))
        assignment = Assignment(step, attempt, step is steps[0], step is steps[-1], SAVE_SECONDS, monitor)
        dataset = dataset.map(
            type(step.name, (Replica,), {}),  # the class names the stage and its actors in the dashboard
            fn_constructor_args=(assignment,),
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=size,
                max_size=size,
                max_concurrent_calls_per_actor=in_hand,
                max_tasks_in_flight_per_actor=in_hand,
                enable_true_multi_threading=True,
            ),
            num_cpus=step.pool.cpus,
            num_gpus=step.pool.gpus,
            label_selector=step.pool.label_selector,
            runtime_env=step.pool.runtime_env,
            max_task_retries=TASK_RETRIES,
        )
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from batch.to_pylist()
