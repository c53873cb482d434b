"""Waiting for a cluster to provide workers, and checking that they can reach the run folder."""

import math
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from calib.errors import InputError, JobError
from calib.storage import Location
from rayjobs.cli.console import say
from rayjobs.runtime.errors import attempt, result_of
from rayjobs.runtime.resources import Pool, alive_nodes

PATIENCE_SECONDS = 3  # before the first word about waiting
REMIND_EVERY_SECONDS = 30
PROBE_SECONDS = 120


def await_workers(workers: Sequence[Pool], folder: Location | None, wait_minutes: float) -> None:
    """Return once the cluster can hold one worker of each pool together. Asking also wakes its autoscaler."""
    _check_shared(folder)
    if not (workers := [pool for pool in workers if pool.bundle]):
        return
    totals = {"CPU": sum(pool.cpus for pool in workers), "GPU": sum(pool.gpus for pool in workers)}
    wanted = " and ".join(f"{count} {name}" for name, count in totals.items() if count)
    nodes = _other_nodes()
    group = placement_group(
        [pool.bundle for pool in workers], bundle_label_selector=[pool.label_selector for pool in workers]
    )
    deadline = time.monotonic() + wait_minutes * 60
    try:
        pause = PATIENCE_SECONDS
        while not group.wait(math.ceil(min(pause, max(0.1, deadline - time.monotonic())))):
            if time.monotonic() >= deadline:
                raise JobError(
                    f"The cluster did not provide {wanted} in {wait_minutes:g} minutes. Check `ray status` "
                    "and the cloud's quota, or raise --wait-minutes."
                )
            say(f"Waiting for the cluster to provide {wanted}.")
            pause = REMIND_EVERY_SECONDS
        if _other_nodes() - nodes:
            _check_shared(folder)
    finally:
        remove_placement_group(group)


def on_worker(pool: Pool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it on a worker of the pool's shape, in a process that then ends and frees its GPUs."""
    task = ray.remote(
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        label_selector=pool.label_selector,
        runtime_env=pool.runtime_env,
        max_calls=1,
    )(attempt)
    return result_of(task.remote(function, *arguments))


def has_node_for(pool: Pool) -> bool:
    nodes = (node["Resources"] for node in alive_nodes(pool.label_selector))
    return any(all(node.get(name, 0) >= count for name, count in pool.bundle.items()) for node in nodes)


def _other_nodes() -> set[str]:
    return {node["NodeID"] for node in alive_nodes()} - {ray.get_runtime_context().get_node_id()}


def _check_shared(folder: Location | None) -> None:
    if not folder or not (nodes := _other_nodes()):
        return
    marker = folder / f".probe-{uuid.uuid4().hex}"
    marker.write_bytes(b"?")
    try:
        probes = [_sees.options(label_selector={"ray.io/node-id": node}).remote(marker) for node in nodes]
        answered, silent = ray.wait(probes, num_returns=len(probes), timeout=PROBE_SECONDS)
        for probe in silent:  # its node has left
            ray.cancel(probe)
        blind = [probe for probe in answered if _result(probe) is False]
    finally:
        marker.delete()
    if blind:
        raise InputError(
            f"{len(blind)} of the cluster's {len(nodes)} workers cannot see {folder}. Set --out to a shared "
            "mount, or to a bucket (s3://, gs://) for which every node has credentials."
        )


@ray.remote(num_cpus=0, max_retries=0)
def _sees(marker: Location) -> bool:
    try:
        return marker.exists()
    except (OSError, InputError):
        return False


def _result(probe: ray.ObjectRef) -> bool | None:
    try:
        return ray.get(probe)
    except ray.exceptions.RayError:  # a node that is lost says nothing about the folder
        return None
