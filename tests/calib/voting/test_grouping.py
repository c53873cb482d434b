import numpy as np
import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.traces.schema import SCHEMA
from calib.voting import reduction
from calib.voting.reading import stack
from calib.voting.rules import vote


@pytest.mark.parametrize(("exact", "answer", "correct"), [(False, "1/2", 1), (True, "7", 0)])
def test_equivalent_answers_vote_together_unless_exact(sets_of, exact, answer, correct):
    rows = [{"answer": text, "gold": ["0.5"]} for text in ("7", "1/2", "7", "0.5", r"\frac{1}{2}")]
    (sample_set,) = sets_of(rows, exact_answers=exact)
    result = vote(sample_set, "majority")
    assert (sample_set.answers[result.winner[0]], result.correct[0]) == (answer, correct)


def test_stored_verdicts_are_kept_and_failures_get_none(sets_of):
    (sample_set,) = sets_of(
        [
            {"answer": "one of them", "correct": True},
            {"answer": "2"},
            {"answer": "3", "status": "grader_timeout"},
            {"status": "engine_error"},
        ]
    )
    np.testing.assert_equal(sample_set.correct, [1, 0, np.nan])
    assert sample_set.row_counts["failed"] == 1


def test_gold_on_one_row_marks_the_whole_question(sets_of):
    (sample_set,) = sets_of([{"answer": "1", "gold": None}, {"answer": "2"}])
    assert sample_set.correct.tolist() == [1, 0]


def test_ties_follow_the_sample_number_and_not_the_row_order(sets_of):
    (sample_set,) = sets_of([{"answer": "2", "sample": 1}, {"answer": "1", "sample": 0}])
    assert vote(sample_set, "majority").correct.tolist() == [1]


def test_models_data_sets_and_scorers_are_never_pooled(sets_of):
    rows = [
        {"scorer": "base"},
        {"scorer": "tuned"},
        {"dataset": "e", "scorer": "base"},
        {"dataset": "e"},
        {"model": "n"},
    ]
    sample_sets = sets_of([row | {"answer": "1"} for row in rows])
    assert {sample_set.name: sample_set.question.size for sample_set in sample_sets} == {
        "m (base) / d": 1,
        "m (tuned) / d": 1,
        "m / e": 2,
        "n / d": 1,
    }


def test_a_model_that_never_answers_is_wrong_and_an_input_without_answers_is_refused(sets_of):
    silent = {"model": "silent", "answer": " ", "token_confidence": [3] * 12}
    assert vote(sets_of([silent, {"answer": "1"}])[0], "cdg").correct.tolist() == [0]
    with pytest.raises(InputError, match="calib grade"):
        sets_of([silent])


def test_features_do_not_depend_on_batches(monkeypatch):
    rng = np.random.default_rng(0)
    rows = [{"token_confidence": rng.uniform(3, 20, length)} for length in (30, 0, 200, 5, 90)]
    table = pa.Table.from_pylist([*rows, {}], SCHEMA)
    whole = reduction.unpack(reduction.reduce_traces(table, [10], 16)["features"])
    monkeypatch.setattr(reduction, "BATCH_TOKENS", 32)
    batches = [reduction.reduce_traces(batch, [10], 16) for batch in (table[:2], table[2:5], table[5:])]
    np.testing.assert_equal(reduction.unpack(stack(batches)["features"]), whole)


def test_another_unit_is_another_answer(sets_of):
    (sample_set,) = sets_of([{"answer": text, "gold": ["5 km"]} for text in ("5 miles", "5 km", "5 km")])
    assert sample_set.answers[vote(sample_set, "majority").winner[0]] == "5 km"
