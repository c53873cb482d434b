"""What a stage does when its actors or its driver are killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pyarrow as pa
import pytest
import ray
from stand_in import sampling_from, solve

from calib.errors import EngineDied, JobError
from calib.storage import Location
from rayjobs.runtime.resources import Pool
from rayjobs.stages.pipeline import Step, _gathered
from rayjobs.stages.stage import _supervise, missing_tasks, remembered, run_stage
from rayjobs.stages.store import TraceStore

pytestmark = pytest.mark.usefixtures("ray_session")
ROWS = pa.Table.from_pylist(
    [{"model": "m", "dataset": "d", "question_id": "q", "sample": n} for n in range(40)]
)
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


def stage(tmp_path, *workers):
    store = TraceStore(Location.of(tmp_path / "run"))
    steps = [Step(f"Step{n}", partial(lambda w: w, worker), Pool(1), 3) for n, worker in enumerate(workers)]
    run_stage(store, missing_tasks(store, lambda: [ROWS], 5), lambda: steps, len(ROWS), 1)
    return store.read().to_pylist()


@pytest.mark.parametrize(("room", "reads"), [(2 * ROWS.nbytes, 2), (ROWS.nbytes, 4)])
def test_an_input_is_read_once_if_it_can_be_kept(monkeypatch, room, reads):
    monkeypatch.setattr("rayjobs.stages.stage.MOST_KEPT_BYTES", room)
    made = []
    batches = remembered(lambda: made.append(None) or [ROWS, ROWS])
    next(iter(batches()))  # a walk that stops early keeps nothing
    assert [list(batches()) for _ in range(3)] == [[ROWS, ROWS]] * 3
    assert len(made) == reads


def test_a_worker_does_not_wait_for_its_results_to_be_taken_and_a_failure_loses_none():
    finished = threading.Event()

    def results():
        yield from (ROWS.slice(start, 1) for start in range(len(ROWS)))
        finished.set()
        raise JobError("broke")

    gathered = _gathered(results())
    taken = [next(gathered)]
    assert finished.wait(30)
    with pytest.raises(JobError, match="broke"):
        taken += gathered
    assert len(taken) <= 2 and pa.concat_tables(taken) == ROWS


def test_an_actor_killed_in_mid_task_loses_and_doubles_nothing(tmp_path):
    def stream(rows):
        # After the restart rows come in another order, as a sampler's would.
        restarted = (tmp_path / "killed").exists()
        for index in sorted(range(len(rows)), reverse=restarted):
            if rows["sample"][index].as_py() == 22 and not restarted:
                time.sleep(0.5)
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            yield rows.slice(index, 1).append_column("first", [[os.getpid()]])

    rows = stage(tmp_path, stream, lambda rows: rows.append_column("second", [[os.getpid()] * len(rows)]))
    assert sorted(row["sample"] for row in rows) == list(range(40))
    first, second = ({row[name] for row in rows} for name in ("first", "second"))
    assert len(first) > 1 and not first & second


def test_an_engine_that_keeps_dying_fails_the_job_and_labels_nothing(tmp_path, monkeypatch):
    def die(rows):
        raise EngineDied("out of memory")

    monkeypatch.setattr("rayjobs.stages.pipeline.TASK_RETRIES", 1)
    with pytest.raises(JobError, match="keep dying"):
        stage(tmp_path, die)
    assert not (tmp_path / "run/traces").exists()


def test_a_stage_that_has_lost_its_nodes_gives_up(tmp_path, monkeypatch):
    monkeypatch.setattr("rayjobs.stages.stage.SAVE_EVERY_SECONDS", 0.01)
    store, never = TraceStore(Location.of(tmp_path)), threading.Event()
    store.add(ROWS)
    with pytest.raises(JobError, match="nodes of Generate were lost"):
        _supervise(never.wait, store, [Step("Generate", list, Pool(1, gpus=64))], wait_minutes=0.001)
    never.set()
    assert len(store.read()) == len(ROWS)


def test_a_killed_driver_s_rerun_ends_with_each_row_once(cli, traces, server, sums, tmp_path):
    held = threading.Event()

    def answer(body):
        if len(server.calls) > 12:
            held.wait(120)
        return solve(body)

    server.answer = answer
    command = sampling_from(server, sums(10))
    command = [*map(str, command), "--samples", "4", "--max-tokens", "16384", "--out", str(tmp_path / "run")]
    environment = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address, "CALIB_SAVE_SECONDS": "0.2"}
    driver = subprocess.Popen([sys.executable, "-m", "rayjobs", *command], env=os.environ | environment)
    try:
        while not list(tmp_path.glob("run/traces/*.parquet")):
            assert driver.poll() is None
            time.sleep(0.1)
        assert "Another job" in cli(*command).err
    finally:
        driver.kill()
        driver.wait()
        held.set()
    saved = len(traces(tmp_path / "run/traces"))
    assert 0 < saved < 40
    assert cli(*command).status == 0
    rows = traces(tmp_path / "run")
    assert len(rows) == len({(row["question"], row["sample"]) for row in rows}) == 40
