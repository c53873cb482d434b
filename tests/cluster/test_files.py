"""The cluster files, as far as they can be checked without a cloud."""

import re
import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest
import yaml
from processes import ROOT
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.runtime_env import RuntimeEnv

from rayjobs.cli.main import parse_job
from rayjobs.runtime.resources import OFF_GPU_NODES

GPU_LABEL = {name: value.removeprefix("!") for name, value in OFF_GPU_NODES.items()}


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_launcher_files_are_valid_closed_and_declare_their_limits(cloud):
    config = prepare_config(read(f"{cloud}.yaml"))
    validate_config(config)
    head, gpu, cpu = (config["available_node_types"][name] for name in ("head", "gpu", "cpu"))
    start = config["head_start_ray_commands"][-1]
    assert f"CALIB_MAX_GPUS={gpu['max_workers'] * gpu['resources']['GPU']} " in start
    assert f"CALIB_MAX_CPUS={cpu['max_workers'] * cpu['resources']['CPU']};" in start
    assert "--dashboard-host=127.0.0.1" in start and config["auth_mode"] == "token"
    assert (head["resources"], gpu["min_workers"], gpu["labels"]) == ({"CPU": 0}, 0, GPU_LABEL)
    assert all((ROOT / source).exists() for source in config["file_mounts"].values() if source[0] != "~")
    for command in (*config["setup_commands"], start, *config["worker_start_ray_commands"]):
        subprocess.run(["bash", "-n", "-c", command], check=True)


def test_the_manifests_agree_with_each_other_and_with_the_requirements():
    cluster, job = read("raycluster.yaml"), read("rayjob.yaml")["spec"]
    spec = cluster["spec"]
    assert f"\nray=={spec['rayVersion']}\n" in (ROOT / "requirements.txt").read_text()
    assert (spec["authOptions"], spec["headGroupSpec"]["serviceType"]) == ({"mode": "token"}, "ClusterIP")
    declared = {
        item["name"]: int(item["value"])
        for item in spec["headGroupSpec"]["template"]["spec"]["containers"][0]["env"]
    }
    gpu, cpu = spec["workerGroupSpecs"]
    for group, resource, name in ((gpu, "nvidia.com/gpu", "CALIB_MAX_GPUS"), (cpu, "cpu", "CALIB_MAX_CPUS")):
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        assert (group["minReplicas"], group["maxReplicas"] * limits[resource]) == (0, declared[name])
    assert gpu["labels"] == GPU_LABEL and job["clusterSelector"] == {
        "ray.io/cluster": cluster["metadata"]["name"]
    }
    assert parse_job(shlex.split(job["entrypoint"])[3:]).recipe == "quickstart"


def test_the_dockerfile_and_the_runtime_environment_name_what_exists():
    copied = re.findall(r"^COPY (.*) \S+$", (ROOT / "cluster/Dockerfile").read_text(), re.MULTILINE)
    assert copied and all((ROOT / source).exists() for line in copied for source in line.split())
    assert RuntimeEnv(**read("runtime-env.yaml")).has_pip()


def test_the_image_finds_the_driver_where_gke_mounts_it():
    assert " LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in (ROOT / "cluster/Dockerfile").read_text()


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    subprocess.run(
        ["cp", "-r", "calib", "rayjobs", "pyproject.toml", "README.md", source], cwd=ROOT, check=True
    )
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*build, "--wheel-dir", tmp_path, source], check=True)
    packed = set(zipfile.ZipFile(tmp_path / f"ray_calib-{version('ray-calib')}-py3-none-any.whl").namelist())
    files = (file for package in ("calib", "rayjobs") for file in (ROOT / package).rglob("*.*"))
    assert {str(file.relative_to(ROOT)) for file in files if "__pycache__" not in file.parts} <= packed
