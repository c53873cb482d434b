"""`vote` and `sweep` through the command line."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

from rayjobs.settings.sweep import SweepSettings


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Two data sets of one model, on which the right answer is the rarer but its traces grow surer."""
    folder, rng = tmp_path_factory.mktemp("traces"), np.random.default_rng(0)
    for dataset in ("first", "second"):
        rows = [
            {
                "model": "Qwen/QwQ-32B",
                "question_id": str(question),
                "gold": "1",
                "answer": str(2 - right),
                "token_confidence": rng.normal(np.linspace(8 - 0.1 * right, 8 + 0.1 * right, 60), 0.01),
            }
            for question in range(6)
            for right in rng.permutation([1] * 8 + [0] * 12)
        ]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{dataset}.parquet")
    return folder


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def rows(file):
    return pq.read_table(file).to_pylist()


def tensorboard_parameters(folder):
    for file in folder.glob("tune/*/trial_*/events.out.tfevents*"):
        content = file.read_bytes()
        while content:
            size = int.from_bytes(content[:8], "little")
            for value in Event.FromString(content[12 : 12 + size]).summary.value:
                if value.tag == "_hparams_/session_start_info":
                    data = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                    yield {name: one.number_value for name, one in data.session_start_info.hparams.items()}
            content = content[16 + size :]


def test_winners_and_cells_equal_those_of_the_authors_programs(cli, data, ray_session, tmp_path):
    expected = json.loads((data / "voting" / "smollm2_traces.expected.json").read_text())
    for job in ("vote", "sweep"):
        flags = ("--exact-answers", "--preset", "deepseek8b", "--out", tmp_path / job)
        assert cli(job, data / "voting" / "smollm2_traces", *flags).status == 0
    winners = {}
    for row in rows(tmp_path / "vote" / "votes.parquet"):
        if row["method"] != "length_weighted":
            winners.setdefault(row["question_id"], {})[row["method"]] = row["answer"]
    assert winners == expected["winners"]
    assert summary(tmp_path / "vote")["groups"][0]["accuracy"].items() >= expected["accuracy"].items()
    cells = [
        {name: row[name] for name in expected["cells"][0]}
        for row in rows(tmp_path / "sweep" / "cells.parquet")
    ]
    assert len(cells) == len(expected["cells"])
    assert all(cell in cells for cell in expected["cells"])


def test_a_sweep_resumes_and_hands_its_best_cell_to_vote(cli, ray_session, traces, tmp_path):
    sweep, vote = tmp_path / "sweep", tmp_path / "vote"
    command = ("sweep", traces, "--alphas", "0.5", "--betas", "0..30/15", "--positions", "12", "--out", sweep)
    assert cli(*command).status == 0
    (model,) = summary(sweep)["models"]
    assert model["best"] == {"alpha": 0.5, "beta": 15, "position_pct": 12}
    assert (model["held_out_accuracy"], model["majority_accuracy"], model["held_out_by"]) == (
        1,
        0,
        "data set",
    )
    assert sorted(cell["beta"] for cell in tensorboard_parameters(sweep)) == [0, 15, 30]

    cells = rows(sweep / "cells.parquet")
    lost, *kept = sweep.glob("tune/*/finished/*.json")
    written = [file.stat().st_mtime_ns for file in kept]
    lost.unlink()
    assert cli(*command).status == 0
    assert lost.exists()
    assert [file.stat().st_mtime_ns for file in kept] == written
    assert rows(sweep / "cells.parquet") == cells

    assert cli("vote", traces, "--sweep", sweep, "--ray-above-mb", 0, "--out", vote).status == 0
    first, _ = summary(vote)["groups"]
    assert first["cdg"] == {**model["best"], "source": "sweep on this data set"}
    assert (first["accuracy"]["cdg"], first["accuracy"]["majority"], first["accuracy"]["pass_at_1"]) == (
        1,
        0,
        pytest.approx(0.4),
    )
    assert set(first["stopping"]) == {"majority", "adaptive", "race", "deepconf_keep90", "deepconf_keep10"}
    kinds = {file.name.partition("_")[0] for file in vote.glob("figures/*.pdf")}
    assert kinds == {"stopping", "latency", "scaling", "position", "curve", "mean", "tail", "gain", "score"}
    for table in ("accuracy", "scaling", "positions", "gain_tests", "method_tests"):
        assert {file.suffix for file in vote.glob(f"tables/{table}.*")} == {".csv", ".tex"}

    assert summary(vote)["recommended"]["method"] == "cdg"
    assert cli("evaluate", vote, "--out", tmp_path / "evaluate").status == 0
    assert [(row["correct"], row["confidence"]) for row in rows(vote / "traces")] == [(True, 0.4)] * 12


@pytest.mark.parametrize(
    ("flags", "cells", "trials"),
    [(("--search", "optuna", "--trials", 11), 11, 11), (("--betas", "0..49"), 200, 32)],
)
def test_optuna_and_slabs(cli, ray_session, traces, tmp_path, flags, cells, trials):
    assert cli("sweep", traces / "first.parquet", *flags, "--out", tmp_path).status == 0
    assert len(rows(tmp_path / "cells.parquet")) == cells
    assert len(list(tensorboard_parameters(tmp_path))) == trials
    assert summary(tmp_path)["groups"][0]["best_accuracy"] == 1


def test_ray_data_reports_a_bad_file_as_bad_input(cli, ray_session, traces, tmp_path):
    (tmp_path / "other.csv").write_text("question,reply\nWhy?,So\n")
    result = cli("vote", traces, tmp_path / "other.csv", "--ray-above-mb", 0, "--out", tmp_path / "out")
    assert result.status == 2
    assert "other.csv has no column 'answer'" in result.err


def test_a_small_file_without_gold_or_tokens_gets_answers_and_starts_no_ray(tmp_path):
    (tmp_path / "in.csv").write_text(
        "Question,Answer,Confidence\nHalf?,0.5,10%\nHalf?,1/2,20%\nHalf?,2,90%\n"
    )
    program = "import sys; from rayjobs.cli.main import main; sys.exit(main() or 'ray' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", program, "vote", tmp_path / "in.csv", "--out", tmp_path / "out"], check=True
    )
    votes = [
        (row["method"], row["answer"], row["correct"], row["share"])
        for row in rows(tmp_path / "out" / "votes.parquet")
    ]
    assert votes == [
        ("majority", "0.5", None, 2 / 3),
        ("confidence_weighted", "2", None, pytest.approx(0.75)),
    ]
    assert "No token confidences" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("sweep",), "token_confidence"),
        (("sweep", "--betas", "0..9999", "--alphas", "0..2/0.01"), "--search optuna"),
        (("sweep", "--betas", "5..1"), "5..1"),
        (("vote", "--position-pct", 0), "position"),
        (("vote", "--preset", "qwq"), "qwq32b"),
        (("vote", "--max-loss", 1), "several samples"),
        (("vote", "--grader", "judge"), "calib grade"),
        (("vote", "--sweep", "nowhere"), "not a finished sweep"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(cli, tmp_path, arguments, cause):
    (tmp_path / "in.csv").write_text("question,answer,gold\nSum?,4,4\n")
    result = cli(*arguments, tmp_path / "in.csv", "--out", tmp_path / "out")
    assert result.status == 2
    assert cause in result.err
    assert not (tmp_path / "out").exists()


def test_ranges_are_exact_and_hold_their_ends():
    settings = SweepSettings(inputs="x", alphas="0.1..0.35/0.1", betas=[3, "1..3"])
    assert (settings.alphas, settings.betas) == ([0.1, 0.2, 0.3, 0.35], [1, 2, 3])
