import os
import time

import numpy as np
import pytest
import ray

from calib.errors import JobError
from calib.storage import Location
from rayjobs.trials.driver import run_trials


def two_rounds(results):
    if not results:
        return [{"x": x} for x in range(4)]
    return [{"x": 4 + len(results)}, {"x": 0}] if len(results) == 4 else []


def test_a_failed_trial_raises_and_a_rerun_finishes_only_what_is_missing(ray_session, tmp_path):
    def trial(config, shared):
        if config["x"] == 8 and shared["broken"]:
            raise ValueError("no such cell")
        values = shared["values"]
        return {
            "sum": config["x"] + values.sum(),
            "thirds": values / 3,
            "pid": os.getpid(),
            "copied": values.flags.writeable,
            "first_run": shared["broken"],
        }

    def run(broken):
        shared = {"values": np.arange(3.0), "broken": broken}
        return run_trials(Location.of(tmp_path / "tune"), trial, shared, two_rounds, total=6, workers=1)

    with pytest.raises(JobError, match="no such cell"):
        run(broken=True)
    configs, metrics = zip(*run(broken=False), strict=True)
    assert [config["x"] for config in configs] == [0, 1, 2, 3, 8, 0]
    assert [one["first_run"] for one in metrics] == [True] * 4 + [False, True]
    assert metrics[4]["sum"] == 11
    assert metrics[4]["thirds"] == [0, 1 / 3, 2 / 3]
    assert len({one["pid"] for one in metrics[:4]}) == 1
    assert not any(one["copied"] for one in metrics)
    assert len({file.parent for file in tmp_path.glob("tune/trial_*/events.out.tfevents*")}) == 5


def test_every_actor_serves_every_round(ray_session, tmp_path):
    def trial(config, folder):
        (folder / f"{config['round']}-{config['x']}").touch()
        while len(list(folder.glob(f"{config['round']}-*"))) < 2:  # so that a round takes two actors
            time.sleep(0.01)
        return {"pid": os.getpid()}

    def three_rounds(results):
        return [{"round": len(results) // 2, "x": x} for x in range(2) if len(results) < 6]

    results = run_trials(Location.of(tmp_path / "tune"), trial, tmp_path, three_rounds, total=6, workers=2)
    assert len({metrics["pid"] for _, metrics in results}) == 2


@pytest.mark.parametrize("holds_cpu", [True, False])
def test_a_trial_that_only_waits_holds_no_cpu(ray_session, tmp_path, holds_cpu):
    def trial(config, shared):
        return {
            "cpus": sum(
                bundle.get("CPU", 0) for bundle in ray.util.get_current_placement_group().bundle_specs
            )
        }

    def one_round(results):
        return [] if results else [{"x": 0}]

    results = run_trials(Location.of(tmp_path / "tune"), trial, None, one_round, total=1, holds_cpu=holds_cpu)
    assert results == [({"x": 0}, {"cpus": int(holds_cpu)})]
