import os
import time

import numpy as np
import pytest
import ray
from ray.tune.schedulers import ASHAScheduler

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
            "holds": ray.util.get_current_placement_group().bundle_specs,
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
    assert metrics[0]["holds"] == [{"CPU": 1}]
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


def test_trials_share_the_actors_that_there_is_room_for(ray_session, tmp_path):
    others = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"] - 1}])
    ray.get(others.ready())
    try:
        results = run_trials(
            Location.of(tmp_path / "tune"),
            lambda *_: {"pid": os.getpid()},
            None,
            two_rounds,
            total=6,
            workers=3,
        )
    finally:
        ray.util.remove_placement_group(others)
    assert len(results) == 6 and len({metrics["pid"] for _, metrics in results}) == 1


def test_a_scheduler_ends_a_trial_on_what_it_reports(ray_session, tmp_path):
    def trial(config, folder):
        (bundle,) = ray.util.get_current_placement_group().bundle_specs
        try:
            for epoch in (1, 2):
                yield {"loss": config["x"] / epoch, "epoch": epoch}
            return {"loss": config["x"] / 3, "holds_cpu": "CPU" in bundle}
        finally:
            (folder / f"closed-{config['x']}").touch()

    def one_round(results):
        return [] if results else [{"x": 3}, {"x": 6}]

    options = {"holds_cpu": False, "scheduler": ASHAScheduler(metric="loss", mode="min")}
    results = run_trials(
        Location.of(tmp_path / "tune"), trial, tmp_path, one_round, total=2, workers=1, **options
    )
    good, poor = (metrics for _, metrics in results)
    assert good == {"loss": 1, "holds_cpu": False}
    assert poor == {"loss": 6, "epoch": 1, "ended_early": True}
    assert (tmp_path / "closed-6").exists()
