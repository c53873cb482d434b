"""The README's commands and the manual's Python, run as they stand on small inputs."""

import json
from pathlib import Path

import pytest
from commands import blocks, calib_commands
from processes import ROOT

from benchmarks.sts import overconfident_records
from calib.storage import Location
from calib.sts.record_files import write_records

# Only to keep it short: vLLM takes half a minute to start, and a small model can ramble.
QUICK = ["--engine", "transformers", "--max-tokens", "16"]
FEW_SAMPLES = ["--samples", "4", "--examples", "brief.jsonl"]
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Palau": "Ngerulmud", "Tuvalu": "Funafuti"}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    facts = [{"question": f"What is the capital of {land}?", "gold": city} for land, city in CAPITALS.items()]
    Path("train.jsonl").write_text("\n".join(map(json.dumps, facts)))
    Path("test.jsonl").write_text(json.dumps({"question": "What is the capital of Spain?", "gold": "Madrid"}))
    brief = ({"question": fact["question"], "response": f"\\boxed{{{fact['gold']}}}"} for fact in facts)
    Path("brief.jsonl").write_text("\n".join(map(json.dumps, brief)))
    Path("answers.csv").write_text("confidence,correct\n" + "90%,yes\n80%,no\n20%,no\n" * 20)
    for seed, name in enumerate(("records.jsonl", "other-records.jsonl")):
        write_records(overconfident_records(500, seed), Location.of(name))


def test_each_command_ends_in_a_report(ray_session, cli):
    commands = list(calib_commands("".join(blocks(ROOT / "README.md", "sh"))))
    assert {job for job, *_ in commands} >= {"generate", "train", "score", "evaluate", "vote", "sts"}
    for command in commands:
        result = cli(*command, *QUICK * (command[0] == "generate"), *FEW_SAMPLES * ("--samples" in command))
        assert result.status == 0 and "Traceback" not in result.out + result.err, (command, result.err)
        page = Path(command[command.index("--out") + 1], "report.html").read_text()
        assert f"calib {command[0]}" in page


# The example in conftuner.md needs a vLLM server, and runs with the tests of `train`.
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("evaluation", "Threshold("),
        ("grading", ""),
        ("jobs", "answers 0.3"),
        ("python", "The promise of"),
        ("questions", ""),
        ("sts", "Interval("),
        ("voting", " q 7"),
    ],
)
def test_python_examples_run(page, printed, capsys):
    for seed, name in enumerate(("fit", "held-out")):
        write_records(overconfident_records(500, seed), Location.of(f"runs/{name}/records.jsonl"))
    trace = {"question_id": "q", "answer": "7", "token_confidence": [9.5] * 20}
    Location.of("runs/traces/answers.jsonl").write_bytes(json.dumps(trace).encode())
    (example,) = blocks(ROOT / f"docs/{page}.md", "python")
    exec(example, {})
    assert printed in capsys.readouterr().out
