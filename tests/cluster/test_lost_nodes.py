"""Worker nodes that vanish in mid-job."""

import json
import subprocess
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clusters import local_cluster
from processes import wait_for
from stand_in import solve

# So that a killed node is given up in seconds.
HEALTH_CHECKS = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "1000"}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(4, HEALTH_CHECKS | {"CALIB_SAVE_SECONDS": "0.5"}) as cluster:
        yield cluster


def test_generation_loses_and_doubles_no_row(cluster, server, sums, traces, tmp_path):
    node_lost = threading.Event()
    server.answer = lambda body: (len(server.calls) < 20 or node_lost.wait(120)) and solve(body)
    job = ["generate", "--model", "m", "--base-url", server.url, "--dataset", sums(40), "--mode", "reasoning"]
    with cluster.submit(*job, "--samples", 3, "--workers", 2, "--out", tmp_path / "run") as driver:
        wait_for(lambda: len(server.calls) > 45 and list(tmp_path.glob("run/traces/*.parquet")), driver)
        cluster.kill_node_of(cluster.actors("Generate", alive=True)[0])
        node_lost.set()
        assert driver.wait(300) == 0
    rows = traces(tmp_path / "run")
    assert len(rows) == len({(row["question"], row["sample"]) for row in rows}) == 120 < len(server.asked())
    assert all(row["correct"] for row in rows)


def test_training_takes_each_step_once(cluster, graded, tiny_model, tmp_path):
    job = ["train", graded, "--model", tiny_model, "--workers", 2, "--batch-size", 4, "--epochs", 6]
    with cluster.submit(*job, "--validation", 0, "--out", tmp_path / "run") as driver:
        wait_for(lambda: len(list(tmp_path.glob("run/checkpoints/checkpoint_2*"))) > 1, driver)
        cluster.kill_node_of(cluster.actors("RayTrainWorker", alive=True)[0])
        assert driver.wait(400) == 0
    assert len(cluster.actors("RayTrainWorker")) > 2
    steps = json.loads((tmp_path / "run/history.json").read_text())["steps"]
    assert [step["step"] for step in steps] == list(range(1, 37))


def test_a_sweep_gives_the_same_cells(cluster, cli, ray_session, tmp_path):
    random = np.random.default_rng(0)
    rows = [
        {
            "question": f"Q{n % 20}",
            "gold": "1",
            "answer": str(random.integers(3)),
            "token_confidence": random.random(30) * 9,
        }
        for n in range(200)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "traces.parquet")
    job = ["sweep", tmp_path / "traces.parquet", "--betas", "1..30/1"]
    with cluster.submit(*job, "--out", tmp_path / "lost") as driver:
        wait_for(lambda: list(tmp_path.glob("lost/tune/*/finished/*.json")), driver)
        cluster.kill_node_of(wait_for(lambda: cluster.actors("Trial", alive=True), driver)[0])
        assert len(list(tmp_path.glob("lost/tune/*/finished/*.json"))) < 120
        assert driver.wait(300) == 0
    assert cli(*job, "--out", tmp_path / "calm").status == 0
    lost, calm = (pq.read_table(tmp_path / name / "cells.parquet") for name in ("lost", "calm"))
    assert lost.equals(calm) and len(set(calm["accuracy"].to_pylist())) > 1


def test_a_folder_that_ray_would_delete_is_refused_with_the_job_s_status(cluster, tmp_path):
    (tmp_path / "a.csv").write_text("gold,response\n1,1")
    out = tmp_path / "runtime_resources/working_dir_files/package/run"
    with cluster.submit(
        "grade", "a.csv", "--out", out, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as driver:
        assert "Ray deletes" in driver.stdout.read() and driver.wait() == 2
