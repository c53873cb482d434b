import hashlib
import json

import pytest

from calib.verbal.answers import answers_digest, read_answers
from calib.verbal.dataset import split_answers
from calib.verbal.rows import hold_out


@pytest.fixture
def read(tmp_path):
    def write_and_read(rows):
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_answers([str(tmp_path / "a.jsonl")])

    return write_and_read


def test_digest_order_and_split_are_those_of_stored_runs(read, monkeypatch):
    monkeypatch.setattr("calib.verbal.answers.ROWS_PER_SHARD", 7)
    rows = [(f"{'éZa'[i % 3]}'{i % 10}", f"R{i % 4}", i % 7 == 0) for i in range(60)]
    answers = read([dict(zip(("question", "response", "correct"), row, strict=True)) for row in rows])
    questions, responses, verdicts = map(list, zip(*sorted(rows), strict=True))
    stored = repr({"question": questions, "response": responses, "correct": verdicts})
    assert answers_digest(answers) == hashlib.sha256(stored.encode()).hexdigest()[:16]
    assert hold_out(answers["question_number"].to_pylist(), 0.2, 3) == hold_out(questions, 0.2, 3)


@pytest.mark.parametrize("differing", ["context", "messages"])
def test_validation_takes_the_whole_of_what_was_asked(read, differing):
    def row(ticket, sample):
        turns = [("user", f"Order {ticket}"), ("assistant", "Yes?"), ("user", "When?")]
        values = {"context": f"Order {ticket}", "messages": [{"role": r, "content": c} for r, c in turns]}
        return {
            "question": "When?",
            differing: values[differing],
            "response": f"{sample}",
            "correct": sample < 2,
        }

    answers = read([row(ticket, sample) for sample in range(5) for ticket in range(20)])
    data = split_answers(answers, validation=0.25)
    training, validation = (
        set(rows.table["question_number"].to_pylist()) for rows in (data.training, data.validation)
    )
    assert (len(training), len(validation), len(data.validation)) == (15, 5, 25)
    assert answers_digest(answers) != answers_digest(answers.drop_columns(differing))
