import json
import shutil

import pytest

from rayjobs import evaluate
from rayjobs.settings.evaluate import EvaluateSettings


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "answers.csv").write_text("good,poor,correct\n0.9,0.5,1\n0.1,0.5,0\n")
    for name in ("poor", "good"):
        inputs, out = [str(folder / "answers.csv")], str(folder / name / "evaluate")
        evaluate.run(EvaluateSettings(inputs=inputs, column={"confidence": name}, out=out))
    (folder / "answers.csv").unlink()
    return folder / "poor/evaluate", folder / "good/evaluate"


def test_one_run_is_rebuilt_in_place_without_its_input(cli, runs):
    before = {file: file.read_bytes() for file in runs[0].rglob("*.*")}
    (runs[0] / "report.html").unlink()
    shutil.rmtree(runs[0] / "figures")
    assert cli("report", runs[0]).status == 0
    assert {file: file.read_bytes() for file in runs[0].rglob("*.*")} == before


def test_several_runs_are_compared_on_one_page(cli, runs, tmp_path):
    assert "By brier, good/evaluate is best (0.010)" in cli("report", *runs, "--out", tmp_path).out
    groups = json.loads((tmp_path / "summary.json").read_text())["groups"]
    assert [(group["run"], group["auroc"]) for group in groups] == [
        ("poor/evaluate", 0.5),
        ("good/evaluate", 1),
    ]
    differing = json.loads((tmp_path / "report.json").read_text())["sections"][0]["blocks"][-1]
    assert differing["rows"] == [["column.confidence", "poor", "good"]]


def test_what_is_not_a_run_or_would_be_overwritten_is_refused(cli, runs, tmp_path):
    assert "no report.json" in cli("report", tmp_path).err
    assert "holds a run of `evaluate`" in cli("report", *runs, "--out", runs[0]).err
