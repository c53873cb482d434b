"""Starting other programs from a test, and ending exactly those."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, process=None, seconds=300):
    """The condition's first true value. Fails if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert (process is None or process.poll() is None) and time.monotonic() < deadline
        time.sleep(0.1)
    return found


def kill_tree(process):
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def started(command, environment=None, **options):
    """A program, with `python` and `ray` on its PATH. It and its children are killed when the block ends."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment = os.environ | path | (environment or {})
    process = subprocess.Popen(list(map(str, command)), env=environment, **{"cwd": ROOT, **options})
    try:
        yield process
    finally:
        kill_tree(process)


def running(*arguments, **environment):
    """`python -m ARGUMENTS`."""
    return started([sys.executable, "-m", *arguments], environment)


@contextmanager
def vllm_server(model, *flags):
    """Yields the `host:port` of a real vLLM server."""
    pytest.importorskip("vllm")
    from calib.engines.vllm import CPU_ENVIRONMENT, ENVIRONMENT

    port = free_port()
    flags += ("--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--enforce-eager")
    flags += ("--max-model-len", 512, "--no-enable-chunked-prefill")
    with running(
        "vllm.entrypoints.openai.api_server", "--model", model, *flags, **ENVIRONMENT, **CPU_ENVIRONMENT
    ) as server:
        wait_for(lambda: listens(port), server)
        yield f"127.0.0.1:{port}"
