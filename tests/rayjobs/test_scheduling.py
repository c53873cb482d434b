import pytest
import ray

from calib.errors import InputError
from calib.storage import Location
from rayjobs.runtime import scheduling


def test_a_folder_that_workers_cannot_see_is_refused(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduling, "_other_nodes", lambda: {ray.get_runtime_context().get_node_id()})
    scheduling.await_workers([], Location.of(tmp_path), 1)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot see"):  # each process has its own /proc/self
        scheduling.await_workers([], Location.of("/proc/self/cwd/run"), 1)
