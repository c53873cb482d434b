"""Ray's real autoscaler, with local nodes that have logical GPUs."""

import json
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress

import pytest
import yaml
from clusters import Cluster
from processes import ROOT, free_port, started, wait_for
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

# `ray start`, as quiet as the private Ray.
START = """
from rayjobs.runtime import quiet_machine
from ray.scripts.scripts import main

with quiet_machine():
    main()
"""

# vLLM cannot split a model over GPUs that are only logical, so this replica just holds them.
REPLICA = """
import ray, sys
from calib.engines.protocol import EngineConfig
from calib.storage import Location
from rayjobs.settings.base import ClusterSettings
from rayjobs.stages.models import engine_pool
from rayjobs.settings.inputs import TraceInputs
from rayjobs.stages.reader import Reader
from rayjobs.stages.sources import TraceSource
from rayjobs.stages.stage import run_stage
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import TraceStore

store = TraceStore(Location.of(sys.argv[1]))
reader = Reader(TraceSource(TraceInputs(inputs=[sys.argv[2]]), {}))
start = lambda: Worker(lambda rows: rows.append_column("gpus", [[len(ray.get_gpu_ids())]]))
steps = lambda: [Step("Holder", start, engine_pool(EngineConfig("m", tensor_parallel=2), ClusterSettings()))]
run_stage(reader, store, steps, 5)
assert set(store.read()["gpus"].to_pylist()) == {2}
"""


@pytest.fixture
def cluster(tmp_path, request):
    port, dashboard = free_port(), free_port()
    labels = yaml.safe_load((ROOT / "cluster/aws.yaml").read_text())["available_node_types"]["gpu"]["labels"]

    def node_type(most, labels=None, **resources):
        resources["object_store_memory"] = 200 << 20
        return {
            "min_workers": 0,
            "max_workers": most,
            "resources": resources,
            "labels": labels or {},
            "node_config": {},
        }

    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.2,
        "upscaling_speed": 4,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": FAKE_HEAD_NODE_ID,
            **dict.fromkeys(("launch_multiple", "use_node_id_as_ip", "disable_node_updaters"), True),
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type(0, CPU=0),
            "gpu": node_type(1, labels, CPU=4, GPU=2),
            "cpu": node_type(1, CPU=2),
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    }
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    client = {
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    head = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    head |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
    head |= {"CALIB_MAX_GPUS": "2", "CALIB_MAX_CPUS": "2", "CALIB_LOGICAL_GPU_GB": "48"}
    head["RAY_TMPDIR"] = scratch = tempfile.mkdtemp()  # short, since it will hold sockets
    request.addfinalizer(lambda: shutil.rmtree(scratch, ignore_errors=True))
    flags = ["--head", "--block", "--num-cpus=0", f"--port={port}", f"--dashboard-port={dashboard}"]
    flags += [f"--autoscaling-config={tmp_path}/cluster.json", f"--ray-client-server-port={free_port()}"]
    flags += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    with started(
        [sys.executable, "-c", START, "start", *flags, "--object-store-memory=200000000"], client | head
    ) as process:
        cluster = Cluster(process, client)

        def is_up():
            with suppress(OSError):
                return cluster.state("nodes")

        wait_for(is_up, process)
        yield cluster


def test_nodes_come_for_a_recipe_take_the_right_work_and_go(cluster, graded, tiny_model, tmp_path):
    def workers(*states):
        return [
            node for node in cluster.state("nodes") if not node["is_head_node"] and node["state"] in states
        ]

    answers = {
        "job": "generate",
        "dataset": "arithmetic",
        "limit": 4,
        "max_tokens": 4,
        "engine": "transformers",
        "grader_workers": 1,
    }
    train = {"job": "train", "inputs": str(graded), "epochs": 1, "validation": 0, "workers": 2}
    steps = {name: {**step, "model": tiny_model} for name, step in (("answers", answers), ("train", train))}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"steps": steps}))
    assert workers("ALIVE") == []
    recipe = ["-m", "rayjobs", "run", tmp_path / "recipe.yaml", "--out", tmp_path / "run"]
    for program in (recipe, ["-c", REPLICA, tmp_path / "replica", graded]):
        # No files are shipped: these nodes share one folder, where each would unpack over the others.
        with started(["ray", "job", "submit", "--", "python", *program], cluster.environment) as job:
            assert job.wait(600) == 0

    has_gpus = {node["node_id"]: "GPU" in node["resources_total"] for node in workers("ALIVE", "DEAD")}
    for name, on_gpus in (("Generate", True), ("RayTrainWorker", True), ("Holder", True), ("Grade", False)):
        assert {has_gpus[node] for node in cluster.nodes_of(name)} == {on_gpus}
    assert len(cluster.actors("RayTrainWorker")) == 2
    wait_for(lambda: not workers("ALIVE"), seconds=120)
