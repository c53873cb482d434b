import errno
import json
import time

import pytest

from calib.errors import InputError, JobError
from calib.storage import Location
from rayjobs.runs import lock
from rayjobs.runs.folder import open_folder
from rayjobs.settings.generate import GenerateSettings


def settings(out, **changes):
    return GenerateSettings(**{"model": "m", "dataset": "d", "out": str(out), **changes})


def test_only_settings_that_change_results_are_refused(tmp_path):
    with open_folder(settings(tmp_path, seed=9)):
        pass
    with open_folder(settings(tmp_path), {"prompt": "a"}) as folder:  # the first attempt saved nothing
        (folder / "traces/0.parquet").write_bytes(b"")
    with open_folder(settings(tmp_path, workers=3, limit=5), {"prompt": "a"}):
        pass
    with pytest.raises(InputError, match="seed was 0 and is now 1"), open_folder(settings(tmp_path, seed=1)):
        pass
    with pytest.raises(InputError, match="prompt was"), open_folder(settings(tmp_path), {"prompt": "b"}):
        pass


def test_somebody_else_s_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.json").write_text('{"hidden_size": 8}')
    with pytest.raises(InputError, match="not a run folder"), open_folder(settings(tmp_path)):
        pass
    assert (tmp_path / "config.json").read_text() == '{"hidden_size": 8}'


def test_one_driver_at_a_time(tmp_path):
    with (
        open_folder(settings(tmp_path)),
        pytest.raises(InputError, match="Another job"),
        open_folder(settings(tmp_path)),
    ):
        pass


def test_a_setting_that_the_folder_s_release_lacked_was_at_its_default(tmp_path):
    with open_folder(settings(tmp_path)) as folder:
        (folder / "traces/0.parquet").write_bytes(b"")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["settings"]["seed"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="seed was 0"), open_folder(settings(tmp_path, seed=1)):
        pass
    with open_folder(settings(tmp_path)):
        pass


def test_a_driver_whose_lease_was_taken_over_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    (tmp_path / ".lock").mkdir()
    with pytest.raises(JobError, match="taken it over"), lock._lease(Location.of(tmp_path)) as check_held:
        check_held()
        for _ in range(500):
            for lease in (tmp_path / ".lock").iterdir():  # as the next driver does to a silent one's
                lease.unlink(missing_ok=True)
            time.sleep(0.01)
        pytest.fail("it went on")
    with pytest.raises(JobError, match="taken it over"):
        check_held()


def test_a_full_disk_is_a_message(cli, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.csv").write_text("gold,response\nParis,Paris")
    monkeypatch.setattr("rayjobs.stages.shards.write_parquet", full)
    result = cli("grade", tmp_path / "a.csv", "--out", tmp_path / "run")
    assert result.status == 1 and "The disk is full" in result.err


def test_answers_that_follow_thinking_are_not_mixed_with_those_that_did_not(tmp_path):
    with open_folder(settings(tmp_path), {"elicitation": {}}) as folder:
        (folder / "traces/0.parquet").write_bytes(b"")
    thinking = {"elicitation": {"thinks": True, "recorded_later": 1}}
    with (
        pytest.raises(InputError, match=r"thinks was false and is now true\."),
        open_folder(settings(tmp_path), thinking),
    ):
        pass
