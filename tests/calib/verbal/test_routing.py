import numpy as np
import pytest

from calib.verbal.routing import accuracy_curve, route


def plan(confidence, threshold=None, budget=None, baseline=True, seed=0):
    return route(np.array(confidence), threshold=threshold, budget=budget, baseline=baseline, seed=seed)


def test_the_least_confident_go_first_and_the_threshold_is_strict():
    assert plan([0.9, 0.5, np.nan, 0.1, 0.3], threshold=0.5).chosen.tolist() == [2, 3, 4]
    assert plan([0.9, 0.5, 0.1], budget=2).chosen.tolist() == [2, 1]


def test_ties_are_broken_by_the_seed_and_not_by_position():
    first, again, other = (plan([0.5] * 100, budget=10, seed=seed).chosen.tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) != list(range(10))


def test_curve_beside_random_routing():
    first, second = np.array([0.0, 0, 1, 1]), np.array([1.0, 1, 0, 1])
    result = accuracy_curve(first, second, plan([0.1, 0.2, 0.3, 0.4]), [2, 400])
    assert result["curve"] == [
        {"budget": 0, "accuracy": 0.5, "random": 0.5},
        {"budget": 2, "accuracy": 1.0, "random": 0.625},
        {"budget": 4, "accuracy": 0.75, "random": 0.75},
    ]
    assert (result["fixed"], result["broken"]) == (2, 1)


def test_an_answer_that_could_not_be_graded_is_never_counted_wrong():
    first, second = np.array([1.0, 0, 1, np.nan]), np.array([np.nan, 1, np.nan, np.nan])
    result = accuracy_curve(first, second, plan([0.1, 0.2, 0.9, 0.9], budget=2, baseline=False), [2])
    assert (result["n"], result["ungraded"]) == (2, 2)
    assert (result["accuracy_before"], result["accuracy"]) == pytest.approx((0.5, 1.0))
    assert result["curve"][-1]["random"] is None
