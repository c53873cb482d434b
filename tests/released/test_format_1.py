"""Run folders of release 0.2.0, finished or not, open whole, redraw and extend."""

import json
import tarfile
from pathlib import Path

import pytest
from released.format_1 import ARCHIVE, COMMANDS, arguments
from stand_in import solve

from calib.traces.readers import read_traces
from rayjobs.cli.main import parse_job
from rayjobs.stages.stored import STAMPS


@pytest.fixture
def folders(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    server.answer = solve
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    return {name: Path(folder) for name, folder in json.loads(Path("folders.json").read_text()).items()}


def rows_of(folder):
    rows = read_traces([str(folder / "traces")]).to_pylist()
    return [
        {name: value for name, value in row.items() if value is not None and name not in STAMPS}
        for row in rows
    ]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_finds_its_folder_and_its_report_is_drawn_again(cli, folders, server, name):
    assert Path(parse_job(arguments(name, server)).folder) == folders[name]
    if name != "samples":
        assert cli("report", folders[name]).status == 0
        assert f"calib {COMMANDS[name].split()[0]}" in (folders[name] / "report.html").read_text()


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"samples"}))
def test_a_finished_run_is_not_paid_for_again(cli, ray_session, folders, server, name):
    before = rows_of(folders[name]) if (folders[name] / "traces").exists() else None
    result = cli(*arguments(name, server))
    assert result.status == 0, result.err
    assert not server.calls and "up to" not in result.err
    if before and name != "cascade":
        assert rows_of(folders[name]) == before


def test_an_unfinished_run_is_finished_and_extended(cli, ray_session, folders, server):
    kept = [row for row in rows_of(folders["samples"]) if row["status"] == "ok"]
    assert cli(*arguments("samples", server), "--limit", 5, "--samples", 3).status == 0
    rows = rows_of(folders["samples"])
    assert (len(kept), len(rows), len(server.asked())) == (6, 15, 9)
    assert all(row in rows for row in kept) and all(row["correct"] for row in rows)


@pytest.mark.parametrize("name", ["grade", "score"])
def test_added_rows_are_done_and_edited_ones_refused(cli, ray_session, folders, server, name):
    before, text = rows_of(folders[name]), Path("answers.csv").read_text()
    Path("answers.csv").write_text(text.replace("t3", "edited"))
    assert "has changed" in cli(*arguments(name, server)).err
    Path("answers.csv").write_text(text + "What is 9 + 1?,10,10,1,0.9,t9\n")
    assert cli(*arguments(name, server)).status == 0
    rows = rows_of(folders[name])
    assert len(rows) == 9 and all(row in rows for row in before)
