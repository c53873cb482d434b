"""`correct` and `cascade` from the command line, on a real engine."""

import json

import pytest

from calib.traces.readers import read_traces


@pytest.fixture
def answers(tmp_path):
    """Two scorers of twelve answers. Both doubt the first four most; the first six are wrong."""
    rows = [
        {
            "model": "weak",
            "question": f"Where is town {i}?",
            "gold": "Norway",
            "response": f"Country {i}",
            "correct": i >= 6,
            "scorer": scorer,
            "confidence": (i + shift) / 20,
        }
        for scorer, shift in (("base", 0), ("tuned", 6))
        for i in range(12)
    ]
    (tmp_path / "answers.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "answers.jsonl"


@pytest.fixture
def flags(tiny_model, tmp_path):
    return ["--model", tiny_model, "--engine", "transformers", "--max-tokens", 4, "--out", tmp_path / "run"]


def test_cascade_asks_once_for_each_question_and_keeps_every_row(
    cli, ray_session, answers, flags, tiny_model, tmp_path
):
    assert cli("cascade", answers, "--budgets", "2,4", *flags).status == 0
    asked = read_traces([str(tmp_path / "run" / "requests")]).to_pylist()
    assert 4 <= len(asked) == len({row["question"] for row in asked}) <= 8
    assert all(row["request"] == row["question"] for row in asked)

    rows = read_traces([str(tmp_path / "run")]).to_pylist()
    redone = [row for row in rows if row["answered_by"] == tiny_model]
    assert (len(rows), {row["model"] for row in rows}) == (24, {"weak"})
    assert sorted(row["first_response"] for row in redone) == sorted([f"Country {i}" for i in range(4)] * 2)
    responses = {row["question"]: row["response"] for row in asked}
    assert all(row["response"] == responses[row["question"]] and row["confidence"] is None for row in redone)

    summary = (tmp_path / "run" / "summary.json").read_text()
    for group in json.loads(summary)["groups"]:  # a random model mends nothing, and can only break
        assert [(point["budget"], point["accuracy"]) for point in group["curve"]] == [
            (0, 0.5),
            (2, 0.5),
            (4, 0.5),
        ]
        assert group["curve"][-1]["random"] < 0.5
    pieces = sorted((tmp_path / "run" / "requests" / "traces").iterdir())
    assert cli("cascade", answers, "--budgets", "2,4", *flags).status == 0
    assert sorted((tmp_path / "run" / "requests" / "traces").iterdir()) == pieces
    assert (tmp_path / "run" / "summary.json").read_text() == summary


def test_correct_shows_the_model_its_answers_below_the_threshold(cli, ray_session, answers, flags, tmp_path):
    assert cli("correct", answers, "--no-baseline", *flags).status == 0
    groups = json.loads((tmp_path / "run" / "summary.json").read_text())["groups"]
    assert [(group["scorer"], group["redone"]) for group in groups] == [("base", 10), ("tuned", 4)]
    asked = read_traces([str(tmp_path / "run" / "requests")]).to_pylist()
    assert len(asked) == 10
    assert all(f"Country {row['question'][14:-1]}\n" in row["request"] for row in asked)


def test_with_nothing_below_the_threshold_nothing_changes(cli, answers, flags, tmp_path):
    assert cli("correct", answers, "--threshold", 0, *flags).status == 0
    assert set(read_traces([str(tmp_path / "run")])["answered_by"].to_pylist()) == {"weak"}


def test_answers_without_confidences_are_refused(cli, flags, tmp_path):
    (tmp_path / "bare.csv").write_text("question,response,confidence\nWhy?,Because,\n")
    result = cli("cascade", tmp_path / "bare.csv", *flags)
    assert result.status == 2 and "calib score" in result.err
