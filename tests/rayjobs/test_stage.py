"""What a stage does when its actors, its writes or its driver fail."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
import ray
from stand_in import sampling_from, solve

from calib.errors import EngineDied, InputError, JobError
from calib.storage import Location
from rayjobs.runtime.resources import Pool
from rayjobs.settings.inputs import TraceInputs
from rayjobs.stages import shards
from rayjobs.stages.reader import open_reader
from rayjobs.stages.sources import TraceSource
from rayjobs.stages.stage import run_stage
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import TraceStore
from rayjobs.stages.supervision import Supervisor

pytestmark = pytest.mark.usefixtures("ray_session")
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(autouse=True)
def save_often(monkeypatch):
    monkeypatch.setattr("rayjobs.stages.pipeline.SAVE_SECONDS", 0.05)


def step(work=None, name="First", start=None, size=1):
    return Step(name, start or partial(Worker, work), Pool(size), concurrency=3, batch_rows=5)


def stage(tmp_path, *steps, on_worker=False):
    (tmp_path / "in.jsonl").write_text(
        "\n".join(json.dumps({"question": "?", "sample": n}) for n in range(40))
    )
    store = TraceStore(Location.of(tmp_path / "run"))
    with open_reader(
        TraceSource(TraceInputs(inputs=[str(tmp_path / "in.jsonl")]), {}), on_worker=on_worker
    ) as reader:
        run_stage(reader, store, lambda: steps, 1)
    assert os.listdir(tmp_path / "run") == ["traces"]
    return store.read().to_pylist()


def first_time(flag):
    try:
        flag.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def test_actors_killed_in_mid_task_and_inside_a_write_lose_and_double_nothing(tmp_path):
    def stream(rows):
        # After the restart rows come in another order, as a sampler's would.
        for index in sorted(range(len(rows)), reverse=(tmp_path / "killed").exists()):
            if rows["sample"][index].as_py() == 22 and first_time(tmp_path / "killed"):
                time.sleep(0.5)
                os.kill(os.getpid(), signal.SIGKILL)
            yield rows.slice(index, 1).append_column("first", [[os.getpid()]])

    def start_second():
        write = shards.write_parquet

        def half_written(rows, target):
            if first_time(tmp_path / "torn"):
                with target.create() as stream:
                    stream.write(b"PAR1")
                    stream.flush()
                    os.kill(os.getpid(), signal.SIGKILL)
            write(rows, target)

        shards.write_parquet = half_written
        return Worker(lambda rows: rows.append_column("second", [[os.getpid()] * len(rows)]))

    rows = stage(tmp_path, step(stream), step(name="Second", start=start_second), on_worker=True)
    assert [row["sample"] for row in rows] == [row["calib_row"] for row in rows] == list(range(40))
    first, second = ({row[name] for row in rows} for name in ("first", "second"))
    assert len(first) > 1 and not first & second and (tmp_path / "torn").exists()
    assert rows[20]["first"] == rows[21]["first"] != rows[22]["first"]  # saved in mid-shard, and kept


def test_a_task_that_runs_twice_a_failed_write_and_a_replica_that_does_not_start(
    tmp_path, monkeypatch, capsys
):
    def start():
        if first_time(tmp_path / "refused"):
            raise JobError("This node has no driver.")
        write = shards.write_parquet

        def flaky(rows, target):
            if first_time(tmp_path / "failed"):
                raise OSError("timed out")
            write(rows, target)

        def slowly(rows):
            for index in range(len(rows)):
                yield rows.slice(index, 1)
                time.sleep(0.04)

        shards.write_parquet = flaky
        return Worker(slowly)

    from rayjobs.stages.pipeline import stream

    def twice(attempt, names, *rest):
        return stream(attempt, [name for name in names for _ in range(2)], *rest)

    monkeypatch.setattr("rayjobs.stages.supervision.stream", twice)
    assert [row["sample"] for row in stage(tmp_path, step(start=start, size=2))] == list(range(40))
    assert "did not start, and will be tried again. This node has no driver." in capsys.readouterr().err
    assert (tmp_path / "failed").exists()


def test_an_error_ends_the_job_with_its_message_and_keeps_what_is_done(tmp_path):
    arrivals = []

    def work(rows):
        yield rows.slice(0, 2)
        arrivals.append(None)
        if len(arrivals) == 3:
            raise InputError("The key was refused.")
        time.sleep(60)

    with pytest.raises(InputError, match=r"^The key was refused\.$"):
        stage(tmp_path, step(work))
    assert len(TraceStore(Location.of(tmp_path / "run")).read()) >= 6


def test_an_engine_that_keeps_dying_fails_the_job_and_labels_nothing(tmp_path, monkeypatch):
    def die(rows):
        raise EngineDied("out of memory")

    monkeypatch.setattr("rayjobs.stages.pipeline.TASK_RETRIES", 1)
    with pytest.raises(JobError, match="keep dying"):
        stage(tmp_path, step(die))
    assert not (tmp_path / "run/traces").exists()


def test_a_stage_that_has_lost_its_nodes_gives_up():
    supervisor = Supervisor(None, [Step("Generate", list, Pool(1, gpus=64))], wait_minutes=1)
    assert not supervisor._has_nodes(59)
    with pytest.raises(JobError, match="nodes of Generate were lost"):
        supervisor._has_nodes(61)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 1)])
def test_a_killed_driver_s_rerun_ends_with_each_row_once(cli, traces, server, sums, tmp_path, ending, status):
    held = threading.Event()

    def answer(body):
        if len(server.calls) > 12:
            held.wait(120)
        return solve(body)

    server.answer = answer
    command = sampling_from(server, sums(10))
    command = [*map(str, command), "--samples", "4", "--max-tokens", "16384", "--out", str(tmp_path / "run")]
    environment = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address, "CALIB_SAVE_SECONDS": "0.2"}
    with (tmp_path / "log").open("w") as log:
        driver = subprocess.Popen(
            [sys.executable, "-m", "rayjobs", *command], env=os.environ | environment, stderr=log
        )
    try:
        while not list(tmp_path.glob("run/traces/*.parquet")):
            assert driver.poll() is None
            time.sleep(0.1)
        assert "Another job" in cli(*command).err
        driver.send_signal(ending)
        assert driver.wait(60) == status and "Traceback" not in (tmp_path / "log").read_text()
    finally:
        driver.kill()
        held.set()
    saved = len(traces(tmp_path / "run/traces"))
    assert 0 < saved < 40
    assert cli(*command).status == 0
    rows = traces(tmp_path / "run")
    assert len(rows) == len({(row["question"], row["sample"]) for row in rows}) == 40
