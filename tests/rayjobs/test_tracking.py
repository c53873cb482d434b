import pytest

from calib.errors import InputError
from calib.report.blocks import Chart, Section, Series, Table
from rayjobs.runs import tracking
from rayjobs.settings.evaluate import EvaluateSettings

KEY = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    import wandb

    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("WANDB_API_KEY", "WANDB_DIR", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    yield EvaluateSettings(inputs=["answers.csv"], out=str(tmp_path / "run"), wandb=True)
    wandb.teardown()


def test_steps_metrics_tables_and_figures_share_one_run_that_holds_no_key(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    chart = Chart("a/b: c", "Curve", "x", "y", [Series("s", [0, 1], [0, 1])])
    table = Table("mixed", "Mixed", ["a", "b"], [["text", 1], [2, None], [None, 0.5]])
    tracking.log_step(settings, {"epoch_loss": 0.625}, 1)
    groups = [{"name": name, "accuracy": {"cdg": 0.75}, "auroc": None} for name in ("first", "second")]
    tracking.log_run(settings, {"groups": groups}, [Section("Title", "It helped.", [chart, table])])

    (run,) = (tmp_path / "run/wandb").glob("offline-run-*")
    (log,) = run.glob("*.wandb")
    assert all(text in log.read_bytes() for text in (b"epoch_loss", b"second/accuracy/cdg", b"It helped."))
    assert [len(list(run.rglob(pattern))) for pattern in ("*.png", "*.table.json")] == [1, 1]
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_a_missing_key_is_a_message(settings, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    with pytest.raises(InputError, match="Set WANDB_API_KEY, or WANDB_MODE=offline"):
        tracking.start_run(settings)


def test_nothing_starts_unasked(settings, tmp_path):
    tracking.log_step(settings.model_copy(update={"wandb": False}), {"loss": 1}, 1)
    assert not (tmp_path / "run").exists()
