"""`python -m cluster.local`: a head and two worker nodes on this machine, until Ctrl-C."""

import logging
import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import click

from rayjobs.runtime import quiet_machine

# Logical CPUs: room for a model actor, a grader and Ray Train's helpers, whatever the machine has.
WORKER_NODE = {"num_cpus": 3, "object_store_memory": 512 << 20}


@contextmanager
def local_cluster(workers: int = 2, port: int = 8265) -> Iterator[Any]:
    """A `ray.cluster_utils.Cluster` whose head runs no workers. Its token is put in the environment."""
    token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    # Jobs find their cluster through a file in Ray's temporary folder, which any other Ray would overwrite.
    with (
        tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as scratch,
        quiet_machine(),
        patch.dict(os.environ, RAY_AUTH_TOKEN=token, RAY_TMPDIR=scratch),
    ):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            cluster.add_node(
                num_cpus=0,
                include_dashboard=True,
                dashboard_host="127.0.0.1",
                dashboard_port=port,
                dashboard_agent_listen_port=0,  # any free one: another Ray may hold the default
            )
            for number in range(workers):
                # In a shared folder, each node would unpack a job's files over those that others are using.
                cluster.add_node(runtime_env_dir_name=f"runtime_resources_{number}", **WORKER_NODE)
            yield cluster
        finally:
            cluster.shutdown()


@click.command()
@click.option("--workers", default=2, type=click.IntRange(1), show_default=True, help="Worker nodes.")
@click.option("--port", default=8265, show_default=True, help="Of the dashboard and the Jobs API.")
def main(workers: int, port: int) -> None:
    """Start a Ray cluster on this machine, and stop it on exit."""
    logging.basicConfig(level=logging.ERROR)
    stop_signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    with local_cluster(workers, port=port) as cluster:
        for number in stop_signals:
            signal.signal(number, signal.default_int_handler)
        click.echo(
            f"A head and {workers} worker nodes are up until Ctrl-C. In another terminal, in this folder:\n\n"
            f"export RAY_API_SERVER_ADDRESS=http://{cluster.webui_url}\n"
            f"export RAY_AUTH_MODE=token RAY_AUTH_TOKEN={os.environ['RAY_AUTH_TOKEN']}\n"
            'ray job submit --working-dir . -- python -m rayjobs run quickstart --out "$PWD/runs/shared"'
        )
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


if __name__ == "__main__":
    main()
