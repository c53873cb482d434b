"""The README's commands, run as they stand on a few questions."""

import json
from pathlib import Path

from commands import ROOT, blocks, calib_commands

from benchmarks.sts import overconfident_records
from calib.storage import Location
from calib.sts.record_files import write_records

# Only to keep it short: vLLM takes half a minute to start, and a small model can ramble.
QUICK = ["--engine", "transformers", "--max-tokens", "16"]
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Palau": "Ngerulmud", "Tuvalu": "Funafuti"}


def write_inputs():
    facts = [{"question": f"What is the capital of {land}?", "gold": city} for land, city in CAPITALS.items()]
    Path("train.jsonl").write_text("\n".join(map(json.dumps, facts)))
    Path("test.jsonl").write_text(json.dumps({"question": "What is the capital of Spain?", "gold": "Madrid"}))
    Path("answers.csv").write_text("confidence,correct\n" + "90%,yes\n80%,no\n20%,no\n" * 20)
    for seed, name in enumerate(("records.jsonl", "other-records.jsonl")):
        write_records(overconfident_records(500, seed), Location.of(name))


def test_each_command_ends_in_a_report(ray_session, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    commands = list(calib_commands("".join(blocks(ROOT / "README.md", "sh"))))
    assert {job for job, *_ in commands} >= {"generate", "train", "score", "evaluate", "vote", "sts"}
    for command in commands:
        result = cli(*command, *QUICK * (command[0] == "generate"))
        assert result.status == 0, (command, result.err)
        page = Path(command[command.index("--out") + 1], "report.html").read_text()
        assert f"calib {command[0]}" in page
