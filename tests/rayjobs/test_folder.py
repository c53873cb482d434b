import pyarrow as pa
import pytest

from calib.engines.protocol import EngineConfig
from calib.errors import InputError
from calib.storage import Location
from calib.traces.schema import write_parquet
from rayjobs.runs.folder import open_folder
from rayjobs.settings.generate import GenerateSettings
from rayjobs.stages.models import engine_identity
from rayjobs.stages.store import TraceStore


def settings(out, **changes):
    return GenerateSettings(**{"model": "m", "dataset": "d", "out": str(out), **changes})


def rows(*ids, status="ok", question="?"):
    keys = {"model": "m", "dataset": "d", "sample": 0, "status": status, "question": question}
    return pa.Table.from_pylist([{**keys, "question_id": name} for name in ids])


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


def test_a_row_that_arrives_twice_is_stored_once(tmp_path):
    store = TraceStore(Location.of(tmp_path))
    assert (store.add(rows("a", "b")), store.add(rows("b", "c"))) == (2, 1)
    store.save()
    again = TraceStore(Location.of(tmp_path))
    assert again.missing(rows("a", "c", "d"))["question_id"].to_pylist() == ["d"]
    assert again.read()["question_id"].to_pylist() == ["a", "b", "c"]


def test_a_save_that_lands_but_reports_failure_doubles_nothing(tmp_path, monkeypatch):
    def land_and_fail(table, target):
        write_parquet(table, target)
        raise OSError("timed out")

    store = TraceStore(Location.of(tmp_path))
    store.add(rows("a").append_column("level", [[1]]))
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr("rayjobs.stages.store.write_parquet", land_and_fail)
        store.save()
    store.add(rows("b").append_column("level", [["hard"]]))
    store.save()
    assert store.read().select(["question_id", "level"]).to_pydict() == {
        "question_id": ["a", "b"],
        "level": ["1", "hard"],
    }


def test_weights_trained_again_in_place_are_another_model(tmp_path):
    identities = []
    for fill in (b"a", b"b"):
        (tmp_path / "model.safetensors").write_bytes(bytes(1 << 20) + fill * 50_000 + bytes(1 << 20))
        identities.append(engine_identity(EngineConfig(str(tmp_path))))
    assert identities[0] != identities[1] != engine_identity(EngineConfig(str(tmp_path), "openai"))


def test_rows_that_failed_by_chance_become_missing_but_are_kept(tmp_path):
    store = TraceStore(Location.of(tmp_path))
    for name, status in (("a", "ok"), ("b", "grader_error"), ("c", "prompt_too_long")):
        store.add(rows(name, status=status))
    store.save()
    for _ in range(2):
        store = TraceStore(Location.of(tmp_path))
        with pytest.raises(InputError, match="has changed"):
            store.check([rows("a", "c"), rows("b", question="edited")])
        store.check([rows("a", "b", "c")])
        assert store.missing(rows("a", "b", "c"))["question_id"].to_pylist() == ["b"]
        assert [piece["question_id"].to_pylist() for piece in store.failures()] == [["b"]]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([rows("a", question="edited")], "has changed"),
        ([rows("b")], "can only grow"),
        ([rows("a"), rows("a")], "two rows"),
    ],
)
def test_an_input_that_the_stored_rows_did_not_come_from_is_refused(tmp_path, batches, message):
    store = TraceStore(Location.of(tmp_path))
    store.add(rows("a"))
    with pytest.raises(InputError, match=message):
        store.check(batches)
