import re

import pytest

from calib.errors import InputError
from calib.questions.loading import load_questions


def problems(**options):
    rows = load_questions("arithmetic", **options).table.to_pylist()
    return {re.search(r"\d+ . \d+", row["question"])[0]: row["gold"] for row in rows}


def test_every_gold_answer_is_right():
    assert all(gold == [str(eval(problem))] for problem, gold in problems(split="train").items())


def test_train_and_test_share_no_problem_under_any_seeds_or_order_of_operands():
    train, test = (
        {tuple(sorted(problem.split())) for seed in range(3) for problem in problems(split=split, seed=seed)}
        for split in ("train", "test")
    )
    assert train and test and train.isdisjoint(test)


def test_the_seed_decides_and_a_larger_limit_extends():
    assert list(problems(limit=20)) == list(problems(limit=200))[:20] != list(problems(limit=20, seed=1))


def test_unknown_split():
    with pytest.raises(InputError, match="test, train"):
        load_questions("arithmetic", split="dev")
