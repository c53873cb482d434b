"""The commands whose run folders, as release 0.2.0 wrote them, are in format-1.tar.xz.

To write the archive again: `PYTHONPATH=CHECKOUT_OF_0.2.0:tests python tests/released/format_1.py`.
"""

import json
import os
import shlex
import tarfile
import tempfile
from pathlib import Path

from stand_in import StandIn, failure, solve

ARCHIVE = Path(__file__).resolve().with_name("format-1.tar.xz")
SERVED = "--model m --base-url {url} --dataset sums.jsonl --mode reasoning"
LOCAL = "--model tiny --engine transformers"
# Without --out, so that each must also find its folder again.
COMMANDS = {
    "samples": f"generate {SERVED} --limit 4 --samples 2",
    "adaptive": f"generate {SERVED} --limit 2 --samples 8 --stop adaptive",
    "verbal": f"generate {LOCAL} --dataset passages.jsonl --max-tokens 4",
    "grade": "grade answers.csv",
    "score": f"score answers.csv {LOCAL}",
    "train": "train answers.csv --model tiny --epochs 1 --validation 0",
    "cascade": "cascade answers.csv --model m --base-url {url} --budgets 2",
    "evaluate": "evaluate answers.csv",
    "vote": "vote votes.jsonl",
    "sweep": "sweep votes.jsonl --betas 1,2",
    "speculate": "speculate --target tiny --draft tiny --dataset sums.jsonl --max-tokens 12 --block-size 2",
    "sts": "sts records.jsonl",
}


def arguments(name, server):
    return shlex.split(COMMANDS[name].format(url=server.url))


def _write_inputs():
    from conftest import tiny_model

    from benchmarks.sts import overconfident_records
    from calib.storage import Location
    from calib.sts.record_files import write_records

    class Here:
        def mktemp(self, _):
            return Path()

    tiny_model.__wrapped__(Here())
    sums = [{"question": f"What is {n} + 1?", "gold": str(n + 1)} for n in range(6)]
    votes = [
        {**sums[n % 6], "answer": str(n % 4), "token_confidence": [n % 5 + 0.5, 2.0] * 6} for n in range(36)
    ]
    passages = [{**sums[0], "context": "One more is the next number."}, sums[1]]
    for name, rows in (("sums", sums), ("votes", votes), ("passages", passages)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    answers = (f"What is {n} + 1?,{n + 1},{n + n % 2},{n % 2},0.{n + 1},t{n}\n" for n in range(8))
    Path("answers.csv").write_text("question,gold,response,correct,confidence,ticket\n" + "".join(answers))
    write_records(overconfident_records(60, 0), Location.of("records.jsonl"))


def _write_archive():
    from rayjobs.cli import main, parse_job
    from rayjobs.runtime import connect

    folders, server = {}, StandIn()
    server.answer = lambda body: failure(400) if "What is 3 " in str(body["messages"]) else solve(body)
    _write_inputs()
    with connect():
        for name in COMMANDS:
            assert main(arguments(name, server)) == (name == "samples")  # two of its rows fail
            folders[name] = parse_job(arguments(name, server)).folder
    Path(folders["samples"], "summary.json").unlink()  # as if it had been killed
    Path("folders.json").write_text(json.dumps(folders))
    drawn = ("figures", "tables", "report.html", "tfevents", "trial_", "experiment_state", "search_gen")
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=lambda file: None if any(part in file.name for part in drawn) else file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="calib-") as scratch:
        os.chdir(scratch)
        _write_archive()
