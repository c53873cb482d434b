"""Clusters for tests, each in processes of its own and reached as a user would: through the Jobs API."""

import json
import re
import secrets
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from processes import free_port, started


@dataclass
class Cluster:
    process: subprocess.Popen
    environment: dict

    def state(self, kind):
        """`nodes` or `actors`, dead ones too, as the dashboard lists them."""
        request = urllib.request.Request(
            f"{self.environment['RAY_API_SERVER_ADDRESS']}/api/v0/{kind}?limit=10000",
            headers={"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"},
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["data"]["result"]["result"]

    def actors(self, name, alive=False):
        found = [actor for actor in self.state("actors") if name in actor["class_name"] and actor["pid"]]
        return [actor for actor in found if actor["state"] == "ALIVE" or not alive]

    def nodes_of(self, name):
        return {actor["node_id"] for actor in self.actors(name)}

    def submit(self, *job, **options):
        return started([sys.executable, "-m", "rayjobs", "submit", "--", *job], self.environment, **options)

    def kill_node_of(self, actor):
        raylet = next(
            parent for parent in psutil.Process(actor["pid"]).parents() if parent.name() == "raylet"
        )
        assert self.process.pid in [parent.pid for parent in raylet.parents()]
        for member in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@contextmanager
def local_cluster(workers, environment):
    """`python -m cluster.local`, with the variables that it prints."""
    command = [sys.executable, "-m", "cluster.local", "--workers", workers, "--port", free_port()]
    environment = environment | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
    with started(command, environment, stdout=subprocess.PIPE, text=True) as process:
        exported = {}
        while "RAY_AUTH_TOKEN" not in exported:
            line = process.stdout.readline()
            assert line, "the cluster did not start"
            exported |= dict(re.findall(r"(RAY_\w+)=(\S+)", line))
        yield Cluster(process, environment | exported)
        members = psutil.Process(process.pid).children()
        process.terminate()
        assert process.wait(60) == 0
        assert not psutil.wait_procs(members, timeout=30)[1]
