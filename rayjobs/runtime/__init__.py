"""Connecting to Ray: the cluster that the job was given, or a private one that contacts nobody."""

import logging
import os
import site
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from calib.errors import InputError

# Actor pools that fill every CPU leave Ray Data's other work waiting for ever.
FEWEST_LOGICAL_CPUS = 4

ONE_QUIET_MACHINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
NOTHING_SPARE = dict.fromkeys(
    ("RAY_enable_metrics_collection", "RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver"), "0"
)
QUIET_WORKERS = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@contextmanager
def connect() -> Iterator[None]:
    """Use the Ray that is already connected, else `RAY_ADDRESS`, else a private one until the block ends."""
    import ray

    if ray.is_initialized():
        yield
        return
    # Else Ray reports as an error, for each pool, that Ray Data keeps actors' arguments in the object store.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    try:
        if address := os.environ.get("RAY_ADDRESS"):
            _join(address)
            yield
        else:
            with quiet_machine():
                _start_private()
                yield
    finally:
        ray.shutdown()


def usable_cores() -> int:
    from ray._private.utils import get_num_cpus  # unlike os.cpu_count, it knows a container's limit

    return min(get_num_cpus(override_docker_cpu_warning=True), len(os.sched_getaffinity(0)))


@contextmanager
def quiet_machine() -> Iterator[None]:
    """Ray started in this block stays on loopback, sends no reports and probes for no cloud."""
    from ray._private import ray_constants, services

    start_api_server = services.start_api_server
    with tempfile.TemporaryDirectory() as home:
        # Only this file stops the API server's cloud-metadata requests, so that process gets a home with it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")  # the token is there

        def start_with_private_home(*arguments: Any, **options: Any) -> Any:
            with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
                return start_api_server(*arguments, **options)

        with (
            patch.dict(os.environ, ONE_QUIET_MACHINE | QUIET_WORKERS),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment at import
            patch.object(services, "start_api_server", start_with_private_home),
        ):
            yield


def _start_private() -> None:
    """One job on one machine needs no API server, autoscaler or metrics, which take seconds to start."""
    import ray
    from ray._private import node, ray_constants, services, utils

    get_node = services.get_node

    def get_node_promptly(address: str, node_id: str) -> Any:
        """Ray looks only once a second whether the node is up."""
        client, deadline = ray._raylet.GcsClient(address), time.monotonic() + 5
        while not client.get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.02)
        return get_node(address, node_id)

    def name_a_closed_port(head: Any, **_: Any) -> None:
        """Ray Train bears an API server that does not answer, but not one without an address."""
        key, namespace = ray_constants.DASHBOARD_ADDRESS.encode(), ray_constants.KV_NAMESPACE_DASHBOARD
        head.get_gcs_client().internal_kv_put(key, b"127.0.0.1:0", True, namespace)

    with (
        patch.dict(os.environ, NOTHING_SPARE),
        patch.object(node.Node, "start_api_server", name_a_closed_port),
        patch.object(node.Node, "start_monitor", lambda _: None),
        patch.object(utils, "get_dashboard_dependency_error", ImportError),  # as in Ray's minimal install
        patch.object(services, "get_node", get_node_promptly),
    ):
        cpus = max(FEWEST_LOGICAL_CPUS, usable_cores())
        ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR)


def _join(address: str) -> None:
    import ray

    if address.startswith(("http://", "https://")):
        raise InputError(f"RAY_ADDRESS={address} is a Jobs address. Send the job there with `calib submit`.")
    try:
        ray.init(address, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise InputError(f"No Ray cluster answers at RAY_ADDRESS={address}: {error}") from None
