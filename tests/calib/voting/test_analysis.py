import numpy as np
import pytest

from calib.errors import InputError
from calib.voting.analysis import analyse
from calib.voting.options import VoteOptions
from calib.voting.reading import read_polls


def minority_is_briefer(questions, of=40):
    """On the first `questions`, two short right traces face three long wrong ones. The rest are right."""
    return [
        {"question_id": str(q), "answer": answer if q < questions else "1", "num_tokens": tokens}
        for q in range(of)
        for answer, tokens in [("2", 900), ("1", 100), ("2", 900), ("1", 100), ("2", 900)]
    ]


def words(analysis):
    (section,) = analysis.sections
    return " ".join([section.finding, *(getattr(block, "text", "") for block in section.blocks)])


@pytest.mark.parametrize(
    ("questions", "method", "answer", "confidence"),
    [(3, "majority", "2", 0.6), (12, "length_weighted", "1", 0.4)],
)
def test_majority_is_recommended_unless_another_wins_held_out(sets_of, questions, method, answer, confidence):
    analysis = analyse(sets_of(minority_is_briefer(questions)), VoteOptions())
    assert analysis.summary["groups"][0]["accuracy"]["length_weighted"] == 1
    assert analysis.summary["recommended"]["method"] == method
    assert f"Recommended: {method}" in words(analysis)
    first = analysis.answers.to_pylist()[0]
    assert (first["answer"], first["correct"], first["confidence"]) == (answer, answer == "1", confidence)
    assert (len(analysis.answers), first["num_tokens"], first["gold"]) == (40, 2900, ["1"])


def test_traces_without_an_answer_lower_the_confidence_and_a_lone_trace_has_none(sets_of):
    rows = [
        {"answer": "1"},
        {},
        {},
        {},
        {"question_id": "lone", "answer": "1"},
        *[{"question_id": "mute"}] * 2,
    ]
    answers = analyse(sets_of(rows), VoteOptions()).answers.to_pydict()
    assert answers["confidence"] == [0.25, None, 0]
    assert answers["status"] == ["ok", "no_confidence", "no_answer"]


def test_one_sample_a_question_is_called_no_vote(sets_of):
    analysis = analyse(sets_of([{"question_id": str(q), "answer": str(q)} for q in range(4)]), VoteOptions())
    assert analysis.sections[0].finding.startswith("This is no vote: each question has one sample, and 25.0%")
    assert "Majority is right" not in words(analysis)


@pytest.mark.parametrize(("reason", "window", "said"), [("length", 2048, True), ("stop", 8, False)])
def test_the_token_limit_and_a_window_longer_than_the_traces_are_told(sets_of, reason, window, said):
    rows = [{"answer": "1", "token_confidence": [5] * 20, "finish_reason": end} for end in ("stop", reason)]
    text = words(analyse(sets_of(rows, window=window), VoteOptions(window=window)))
    assert ("hit the token limit" in text, "no longer than the window" in text) == (said, said)


def test_aborted_traces_neither_vote_nor_count_as_wrong(sets_of):
    rows = [{"answer": "1"}, *[{"answer": "2", "finish_reason": "aborted"}] * 2, {"finish_reason": "aborted"}]
    (group,) = analyse(sets_of(rows), VoteOptions()).summary["groups"]
    assert (group["accuracy"]["majority"], group["accuracy"]["pass_at_1"]) == (1, 1)
    assert (group["aborted"], group["no_answer"]) == (3, 0)


@pytest.mark.parametrize("sentinel", [9999 / 20, 9999, -9999, 1e30, np.inf])
def test_a_sentinel_in_one_wrong_trace_changes_no_weighted_vote(sets_of, sentinel):
    rows = [{"answer": "1", "token_confidence": [8] * 20}] * 7
    rows.insert(3, {"answer": "2", "token_confidence": [7] * 19 + [sentinel]})
    analysis = analyse(sets_of(rows), VoteOptions(beta=10))
    assert set(analysis.votes["answer"].to_pylist()) == {"1"}
    assert analysis.summary["groups"][0]["mended_confidences"] == 1 and "sentinel" in words(analysis)


def noisy(questions, right):
    rng = np.random.default_rng(0)
    return [
        {
            "question_id": str(q),
            "answer": "1" if rng.random() < right else "2",
            "num_tokens": rng.integers(50, 500),
        }
        for q in range(questions)
        for _ in range(16)
    ]


def test_a_larger_allowed_loss_buys_a_cheaper_rule(sets_of, monkeypatch):
    monkeypatch.setattr("calib.voting.cheapest.REPLAYS", 600)
    sample_sets = sets_of(noisy(30, 0.75))
    strict, loose = (analyse(sample_sets, VoteOptions(max_loss=loss)) for loss in (1, 40))
    for analysis, loss in ((strict, 0.01), (loose, 0.4)):
        cheapest = analysis.summary["cheapest"]
        assert cheapest["held_out"]["minus_majority"][0] >= -loss
        assert f"`generate {cheapest['chosen']['flags']}`" in words(analysis)
    assert loose.summary["cheapest"]["chosen"]["flags"] == "--samples 16 --stop adaptive --consensus 0.7"
    assert strict.summary["cheapest"]["chosen"]["tokens"] > 3 * loose.summary["cheapest"]["chosen"]["tokens"]


@pytest.mark.parametrize("lacking", [{"gold": None}, {"num_tokens": None}])
def test_max_loss_names_what_it_lacks(sets_of, lacking):
    with pytest.raises(InputError, match=next(iter(lacking))):
        analyse(sets_of([row | lacking for row in noisy(5, 1)]), VoteOptions(max_loss=1))


def test_stopping_on_aime_saves_tokens_and_keeps_accuracy(data):
    sample_sets = read_polls([str(data / "voting" / "aime2024_answers.parquet")])
    rules = analyse(sample_sets, VoteOptions(budget=64)).summary["overall"]["stopping"]
    assert rules["adaptive"]["token_share"] <= 1 / 3.5 and rules["race"]["token_share"] <= 1 / 3
    assert min(rules[name]["minus_majority"][0] for name in ("adaptive", "race")) >= -0.005
    assert rules["race"]["latency"] < rules["adaptive"]["latency"] / 2
