import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.grading.grader import Grader, check_gold
from calib.traces.readers import read_traces


def grade(grader, *rows):
    names = {name for row in rows for name in row}
    graded = grader.grade(pa.table({name: [row.get(name) for row in rows] for name in names}))
    return [(row["answer"], row["correct"], row["status"]) for row in graded.to_pylist()]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"gold": ["3", "4"], "response": r"\boxed{4}", "answer": "stale"}, ("4", True, "ok")),
        ({"gold": ["4"], "response": "5", "status": "grader_timeout"}, ("5", False, "ok")),
        ({"gold": ["4"], "response": "4", "status": "no_confidence"}, ("4", True, "no_confidence")),
        ({"gold": ["4"], "answer": "4.0"}, ("4.0", True, "ok")),
        ({"gold": ["4"], "answer": ""}, (None, False, "no_answer")),
        ({"gold": ["4"], "response": "so 4", "finish_reason": "length"}, (None, False, "no_answer")),
        ({"gold": ["4"], "response": "4", "finish_reason": "low_confidence"}, (None, False, "no_answer")),
        ({"gold": ["4"], "status": "engine_error"}, (None, None, "engine_error")),
        ({"gold": ["4"], "status": "prompt_too_long"}, (None, None, "prompt_too_long")),
        ({"gold": ["4"], "response": "4", "status": "prompt_too_long"}, ("4", True, "prompt_too_long")),
        ({"gold": ["4"], "response": "4", "finish_reason": "aborted"}, (None, None, "aborted")),
        ({"gold": ["4"], "answer": r"\boxed{ }"}, (None, False, "no_answer")),
        ({"response": "4"}, ("4", None, "no_gold")),
        ({"gold": [" "], "response": ""}, (None, None, "no_gold")),
        ({"gold": ["4"], "answer": "x+" * 1000}, ("x+" * 1000, None, "grader_error")),
    ],
)
def test_outcomes(row, expected):
    assert grade(Grader("math"), row) == [expected]


def test_an_empty_batch_keeps_the_types():
    graded = Grader("short").grade(pa.table({"response": pa.array([], pa.string())}))
    assert graded.schema.field("correct").type == pa.bool_()


def test_exact_answers_takes_the_last_box_anywhere():
    row = {"gold": ["1/2"], "response": r"<think>\boxed{0.50} but", "finish_reason": "length"}
    assert grade(Grader("math", exact_answers=True), row) == [("0.50", True, "ok")]


def test_closed_answers_take_gold_in_any_spelling():
    assert grade(Grader("yesno"), {"gold": ["TRUE"], "response": "Yes."}) == [("yes", True, "ok")]
    row = {"question": "Largest? (A) Mars (B) Jupiter", "gold": ["Jupiter"], "response": "B"}
    assert grade(Grader("choice"), row) == [("B", True, "ok")]


@pytest.mark.parametrize(
    ("gold", "outcome"),
    [
        *((spelling, (True, "ok")) for spelling in ("1 250", "1\u202f250,0", "\uff11\uff12\uff15\uff10")),
        *((placeholder, (None, "no_gold")) for placeholder in ("NaN", "n/a", "-")),
        ("None", (False, "ok")),
    ],
)
def test_numeric_gold_as_spreadsheets_save_it(gold, outcome):
    assert grade(Grader("math"), {"gold": [gold], "response": "Answer: 1250"}) == [("1250", *outcome)]


def test_a_point_that_may_separate_thousands_is_refused():
    with pytest.raises(InputError, match=r"'0,5', the point in '1\.250'"):
        check_gold(pa.table({"gold": [["0,5"], ["1.250"], None]}), "math", "q.csv")
    check_gold(pa.table({"gold": [["2,5"], ["1.250"], ["0.5"]]}), "math", "q.csv")


def test_gold_that_cannot_be_compared_is_never_a_wrong_answer():
    assert grade(Grader("yesno"), {"gold": ["Paris"], "response": "No"}) == [("no", None, "grader_error")]
    with pytest.raises(InputError, match=r"q\.csv.*'Paris' is not yes or no"):
        check_gold(pa.table({"gold": [["yes"], ["Paris"]]}), "yesno", "q.csv")


@pytest.mark.parametrize(("name", "message"), [("exakt", "Choose from: math"), ("judge", "needs a model")])
def test_bad_settings(name, message):
    with pytest.raises(InputError, match=message):
        Grader(name)


def test_a_tower_of_powers_costs_one_time_out_and_nothing_else(monkeypatch):
    started = []
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    rows = [{"gold": ["8"], "response": rf"\boxed{{{answer}}}"} for answer in ("9^{9^{9^9}}", "2^3", "2^4")]
    with closing(Grader("math", timeout=1)) as grader, ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(lambda _: grade(grader, *rows * 3), range(8)))
    expected = [("9^{9^{9^9}}", None, "grader_timeout"), ("2^3", True, "ok"), ("2^4", False, "ok")]
    assert batches == [expected * 3] * 8
    assert len(started) == 2
    assert all(process.poll() is not None for process in started)


@pytest.mark.parametrize("name", ["math_qwen", "gsm8k_solutions"])
def test_math_agrees_with_published_verdicts(data, name):
    with closing(Grader("math")) as grader:
        graded = grader.grade(read_traces([str(data / f"grading/{name}.jsonl")]))
    assert sum(row["correct"] == row["verdict"] for row in graded.to_pylist()) >= 0.99 * graded.num_rows
