import numpy as np
import pytest

from calib.voting.reading import read_polls
from calib.voting.rules import Cdg, UntunedCdg, score, vote
from calib.voting.untuned import untuned_cdg


def seeded(seed, tokens, rise=0.0, wobble=0.0, shared_words=False, questions=150):
    """Right traces rise by `rise` more than wrong ones. `wobble` is each trace's own level and slope."""
    rng, rows = np.random.default_rng(seed), []
    for question in range(questions):
        right = rng.uniform(0.25, 0.7)
        words = rng.normal(0, 3, (5, tokens)) * shared_words
        for answer in rng.choice([1, 2, 3, 4], 12, p=[right, *np.multiply(1 - right, [0.6, 0.3, 0.1])]):
            level, slope = rng.normal([10, rise * (answer == 1) - 1], wobble)
            values = np.linspace(level, level + slope, tokens) + rng.normal(
                words[answer], 3 - 2 * shared_words
            )
            rows.append({"question_id": str(question), "answer": str(answer), "token_confidence": values})
    return rows


def accuracies(sample_set):
    votes = [("majority", Cdg()), ("cdg", untuned_cdg(sample_set)), ("cdg", Cdg())]
    return [vote(sample_set, *one).correct.mean() for one in votes]


@pytest.mark.parametrize(
    "noise",
    [{"tokens": 40}, {"tokens": 6}, {"tokens": 60, "wobble": 2}, {"tokens": 40, "shared_words": True}],
)
def test_on_noise_it_stays_with_majority_where_the_papers_weights_fail(sets_of, noise):
    majority, untuned, paper = accuracies(*sets_of(seeded(0, **noise)))
    assert abs(untuned - majority) <= 0.02
    assert paper < majority - 0.1


def test_on_long_traces_with_a_telling_gain_it_beats_majority(sets_of):
    majority, untuned, _ = accuracies(*sets_of(seeded(0, 3000, rise=0.6, wobble=0.3, questions=60)))
    assert untuned >= majority + 0.08


def test_it_needs_no_labels(sets_of):
    rows = seeded(0, 500, rise=2, wobble=0.3, questions=20)
    (labelled,), (unlabelled,) = sets_of(rows), sets_of([row | {"gold": None} for row in rows])
    assert untuned_cdg(unlabelled) == untuned_cdg(labelled) and untuned_cdg(labelled).beta > 0


def test_a_further_vote_always_raises_an_answers_score(sets_of):
    slopes = [9, 9, 9, 9, -9, -9, 0, -30, 30, -30]
    (sample_set,) = sets_of(
        [{"answer": "1", "token_confidence": np.linspace(40, 40 + s, 50)} for s in slopes]
    )
    prefixes = np.tri(len(slopes), dtype=bool)
    untuned, paper = (
        [score(sample_set, "cdg", cdg, among)[1][0] for among in prefixes] for cdg in (UntunedCdg(), Cdg())
    )
    assert (np.diff(untuned) > 0).all() and (np.diff(paper) < 0).any()


def test_on_a_small_models_real_traces_it_is_no_worse_than_majority(data):
    majority, untuned, paper = accuracies(
        *read_polls([str(data / "voting/smollm2_traces")], exact_answers=True)
    )
    assert untuned >= majority > paper
