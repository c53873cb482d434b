import json
import subprocess
import sys

import pytest

ANSWERS = "Exported answers\n\nQuestion;Score;Correct\n" + "".join(
    f"q{n}?;{90 if n < 80 else 20};{'TRUE' if n < 80 or n % 5 == 0 else 'FALSE'}\n" for n in range(100)
)


@pytest.fixture
def answers(tmp_path):
    (tmp_path / "answers.csv").write_text(ANSWERS, encoding="utf-8-sig", newline="\r\n")
    return ["evaluate", tmp_path / "answers.csv", "--out", tmp_path / "run", "--column", "confidence=score"]


def test_a_spreadsheet_gets_from_its_first_message_to_a_report(cli, answers, tmp_path):
    refused = cli(*answers)
    assert refused.status == 2
    assert "data row 1" in refused.err and "--confidence-scale" in refused.err
    assert cli(*answers, "--confidence-scale", 100, "--dry-run").status == 0
    assert not (tmp_path / "run").exists()

    result = cli(*answers, "--confidence-scale", 100)
    assert "confidence of 0.90 or more: that keeps 80.0% [70.8%, 87.3%]" in result.out
    (group,) = json.loads((tmp_path / "run/summary.json").read_text())["groups"]
    measured = [group[name] for name in ("n", "accuracy", "ece", "brier", "auroc")]
    assert measured == pytest.approx([100, 0.84, 0.08, 0.04, 82 / 84])
    assert json.loads((tmp_path / "run/thresholds.json").read_text())["answers"]["threshold"] == 0.9
    assert (tmp_path / "run/figures/reliability.svg").exists()


def test_evaluate_loads_none_of_the_slow_libraries(answers):
    slow = {"ray", "torch", "sklearn", "scipy.stats", "wandb"}
    code = (
        f"import sys, rayjobs.cli.main; sys.exit(rayjobs.cli.main.main() or {slow} & set(sys.modules) or 0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *answers, "--confidence-scale=100"], capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_the_reference_metrics_of_real_stated_confidences(cli, data, tmp_path):
    options = ["--group-by", "llm", "--column", "confidence=stated_confidence", "--out", tmp_path]
    assert cli("evaluate", data / "confidence/stated.csv", *options).status == 0
    expected = json.loads((data / "confidence/stated.expected.json").read_text())
    groups = {group["name"]: group for group in json.loads((tmp_path / "summary.json").read_text())["groups"]}
    assert groups.keys() == expected.keys()
    for name, metrics in expected.items():
        assert {metric: groups[name][metric] for metric in metrics} == pytest.approx(metrics, abs=1e-12)


def test_the_manuals_python_example_runs(request, capsys):
    manual = (request.config.rootpath / "docs/evaluation.md").read_text()
    exec(manual.split("```python")[1].split("```")[0], {})
    assert "Threshold(threshold=0.95, accepted=80, errors=0" in capsys.readouterr().out
