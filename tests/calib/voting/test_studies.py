import numpy as np
import pytest

from calib.voting.analysis import analyse
from calib.voting.options import VoteOptions
from calib.voting.rules import Cdg
from calib.voting.studies import doubling_budgets, gain_test, profiles, scaling
from calib.voting.weights import Weights

RISING, FALLING = [5] * 10 + [6] * 10, [6] * 10 + [5] * 10


def minority_is_right(questions=12, **keys):
    """Two right traces grow surer, and three wrong ones less sure."""
    traces = [("2", FALLING), ("1", RISING), ("2", FALLING), ("1", RISING), ("2", FALLING)]
    return [
        {"question_id": str(q), "answer": answer, "token_confidence": values, **keys}
        for q in range(questions)
        for answer, values in traces
    ]


def test_budgets_are_the_papers_or_start_from_one():
    assert doubling_budgets(512) == [8, 16, 32, 64, 128, 256, 512]
    assert doubling_budgets(12) == [1, 2, 4, 8, 12]
    assert doubling_budgets(1) == [1]


def test_subsets_are_drawn_without_replacement(sets_of):
    (sample_set,) = sets_of(minority_is_right(200))
    verdicts = scaling(sample_set, Cdg(), [1, 3, 4, 5], repeats=10, seed=0)
    assert verdicts["majority"].mean((1, 2))[[0, 1, 3]] == pytest.approx([0.4, 0.3, 0], abs=0.04)
    assert verdicts["cdg"].mean((1, 2))[:2] == pytest.approx([0.4, 0.9], abs=0.04)
    assert verdicts["cdg"][2:].all()


def test_right_and_wrong_traces_are_profiled_apart(sets_of):
    (sample_set,) = sets_of(minority_is_right())
    profile, test = profiles([(sample_set, Cdg())]), gain_test(sample_set, Cdg())
    assert profile["curve"]["right"].tolist() == RISING[::2]
    assert profile["curve"]["wrong"].tolist() == FALLING[::2]
    assert profile["histograms"]["gain"]["right"][-1] == profile["histograms"]["score"]["wrong"][0] == 1
    assert (test["right"], test["wrong"], test["within_question"].value) == (24, 36, 2)
    assert test["mann_whitney_p"] < 1e-6


def test_tests_count_a_question_once_however_many_budgets_and_models(sets_of):
    sample_sets = sets_of(minority_is_right(model="a") + minority_is_right(model="b"))
    overall = analyse(sample_sets, VoteOptions()).summary["overall"]
    tests = [test for test in overall["tests"] if test["against"] == "majority"]
    assert [(test["method"], test["wins"], test["ties"], test["losses"]) for test in tests] == [
        ("cdg", 12, 0, 0)
    ] * 2
    assert overall["minus_majority"]["cdg"] == [1, 1, 1]


def test_weights_come_from_flags_then_a_sweep_then_a_preset(sets_of):
    known, lookalike = sets_of([{"model": name, "answer": "1"} for name in ("Qwen/QwQ-32B", "my/QwQ-32B")])
    swept = [{"name": "Qwen/QwQ-32B", "datasets": ["other"], "best": Cdg(1, 7, 12)._asdict()}]
    assert Weights().choose(known) == (Cdg(0.5, 3, 10), "preset")
    assert Weights().choose(lookalike) == (Cdg(0.5, 0, 10), "untuned")
    assert Weights({"alpha": 1}).choose(lookalike) == (Cdg(1, 10, 10), "default")
    assert Weights(preset="gemma3_27b").choose(lookalike)[0].beta == 3
    assert Weights(swept=swept).choose(known) == (Cdg(1, 7, 12), "sweep")
    assert Weights({"beta": 0}, swept).choose(known) == (Cdg(1, 0, 12), "given")
    assert Weights(swept=swept).positions == {10, 12}


@pytest.mark.parametrize(("held_out", "unproven"), [([0.1, -0.1, 0.3], True), ([0.2, 0.1, 0.3], False)])
def test_weights_swept_on_these_questions_count_only_if_they_won_held_out(sets_of, held_out, unproven):
    same, other = sets_of([{"dataset": name, "answer": "1"} for name in ("d", "e")])
    weights = Weights(swept=[{"name": "m", "datasets": ["d"], "held_out_minus_majority": held_out}])
    assert (weights.is_unproven(same), weights.is_unproven(other)) == (unproven, False)


def test_every_question_gets_a_share_under_every_method(sets_of):
    votes = analyse(sets_of(minority_is_right(2)), VoteOptions()).votes.to_pydict()
    assert len(votes["method"]) == 2 * 9
    assert np.isfinite(votes["share"]).all()
