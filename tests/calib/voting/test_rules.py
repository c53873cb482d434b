"""The array code against the definitions in plain Python."""

import random
from itertools import accumulate
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.voting.cells import Sums, grid
from calib.voting.rules import METHODS, Cdg, methods_for, pass_at_1, vote

POSITIONS = [0.5, 10.0, 33.0, 100.0]


def features(c, position):
    width, k = min(2048, len(c)), max(1, int(len(c) * position / 100))
    total = [0, *accumulate(c)]
    windows = sorted((total[i + width] - total[i]) / width for i in range(len(c) - width + 1))
    return {
        "length": len(c),
        "brevity": 1 / len(c),
        "mean": fmean(c),
        "gain": fmean(c[-k:]) - fmean(c[:k]),
        "tail": fmean(c[-2048:]),
        "bottom": fmean(windows[: max(1, int(0.1 * len(windows)))]),
        "lowest": windows[0],
    }


def winner(traces, method, cdg):
    traces = [t for t in traces if t["answer"] and (method != "cdg" or t["length"] >= 10)]
    name = method.removeprefix("top10_").removesuffix("_weighted").replace("length", "brevity")
    if traces and method.startswith("top10"):
        bar = np.percentile([t[name] for t in traces], 90)
        traces = [t for t in traces if t[name] >= bar]

    def score(answer):
        own = [t for t in traces if t["answer"] == answer]
        if method == "cdg":
            return len(own) ** cdg.alpha * fmean(t["mean"] + cdg.beta * t["gain"] for t in own)
        return len(own) if method == "majority" else sum(t[name] for t in own)

    return max(dict.fromkeys(t["answer"] for t in traces), key=lambda a: round(score(a), 11), default=None)


def confidences(length, seed):
    """Few seeds, so that traces tie. Falling ones make CDG's scores negative."""
    draw = random.Random(seed)
    return [draw.randrange(8, 24) / 8 + (seed - 2) * (i * 8 // length) / 16 + 1 for i in range(length)]


TRACES = st.fixed_dictionaries(
    {
        "question_id": st.sampled_from("abc"),
        "answer": st.sampled_from(["1", "2", "3", "", None]),
        "confidence": st.sampled_from([0.1, 0.2, 0.3, 0.7]),
        "token_confidence": st.builds(
            confidences, st.sampled_from([1, 9, 10, 57, 2048, 2049, 2070, 4500]), st.integers(0, 3)
        ),
    }
)
INPUTS = st.lists(TRACES, min_size=5, max_size=30).filter(lambda rows: any(row["answer"] for row in rows))
CELLS = st.builds(
    Cdg, st.sampled_from([0, 0.5, 1, 2]), st.sampled_from([-5, 0, 3, 30]), st.sampled_from(POSITIONS)
)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(INPUTS, CELLS, st.integers(0, 9))
def test_features_winners_and_cells_follow_the_definitions(sets_of, rows, cdg, seed):
    (sample_set,) = sets_of(rows, POSITIONS)
    rows = sorted(rows, key=lambda row: sample_set.question_ids.index(row["question_id"]))
    rows = [row | features(row["token_confidence"], cdg.position_pct) for row in rows]
    for name, values in (sample_set.features | {"gain": sample_set.gain(cdg.position_pct)}).items():
        if name in rows[0]:
            assert values == pytest.approx([row[name] for row in rows], abs=1e-9)

    for among in (np.random.default_rng(seed).random(len(rows)) < 0.5, np.ones(len(rows), bool)):
        kept = [row for row, keep in zip(rows, among, strict=True) if keep]
        for method in METHODS:
            wanted = [
                winner([r for r in kept if r["question_id"] == q], method, cdg)
                for q in sample_set.question_ids
            ]
            result = vote(sample_set, method, cdg, among)
            assert [[*sample_set.answers, None][candidate] for candidate in result.winner] == wanted, method
            assert result.correct.tolist() == [answer == "1" for answer in wanted]

    cells = grid([0, cdg.alpha], [cdg.beta, 7], POSITIONS)
    swept = Sums(sample_set, np.zeros(len(sample_set.question_ids), int)).verdicts(cells)
    assert swept.tolist() == [vote(sample_set, "cdg", Cdg(*cell)).correct.tolist() for cell in cells]


def test_the_least_negative_score_wins(sets_of):
    rows = [
        {"answer": "2", "token_confidence": [9] * 5 + [3] * 5},
        {"answer": "1", "token_confidence": [9] * 5 + [7] * 5},
    ]
    result = vote(sets_of(rows)[0], "cdg")
    assert result.correct.tolist() == [1]
    assert np.isnan(result.share).all()


def test_a_question_without_answers_is_wrong_and_one_without_gold_is_neither(sets_of):
    rows = [{"answer": answer} for answer in ("1", "1", "2", "")]
    (sample_set,) = sets_of(
        [*rows, {"question_id": "blank"}, {"question_id": "open", "answer": "5", "gold": None}]
    )
    assert methods_for(sample_set) == ["majority"]
    np.testing.assert_equal(vote(sample_set, "majority").correct, [1, 0, np.nan])
    np.testing.assert_equal(vote(sample_set, "majority").share, [2 / 3, np.nan, 1])
    np.testing.assert_equal(pass_at_1(sample_set), [0.5, 0, np.nan])


@pytest.mark.parametrize("broken", [None, [], [5, float("nan")], [float("inf")] * 20])
def test_missing_confidences_spoil_no_other_trace_and_never_count_as_wrong(sets_of, broken):
    rows = [
        {"question_id": "a", "token_confidence": broken},
        {"question_id": "b", "token_confidence": [4] * 20},
    ]
    (sample_set,) = sets_of([row | {"answer": "1"} for row in rows])
    np.testing.assert_equal(sample_set.features["mean"], [np.nan, 4])
    np.testing.assert_equal(vote(sample_set, "cdg").correct, [np.nan, 1])
    np.testing.assert_equal(vote(sample_set, "majority").correct, [1, 1])
