import numpy as np
import pytest

from calib.verbal.report.routing import routing_section
from calib.verbal.routing import accuracy_curve, route


def plan(confidence, threshold=None, budget=None, baseline=True, seed=0):
    return route(np.array(confidence), threshold=threshold, budget=budget, baseline=baseline, seed=seed)


def finding(result):
    return routing_section("Cascade", [{"name": "d", "rows": 4, "redone": 2, **result}]).finding


def test_the_least_confident_go_first_and_the_threshold_is_strict():
    assert plan([0.9, 0.5, np.nan, 0.1, 0.3], threshold=0.5).chosen.tolist() == [2, 3, 4]
    assert plan([0.9, 0.5, 0.1], budget=2).chosen.tolist() == [2, 1]


def test_ties_are_broken_by_the_seed_and_not_by_position():
    first, again, other = (plan([0.5] * 100, budget=10, seed=seed).chosen.tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) != list(range(10))


def test_curve_beside_random_routing():
    first, second = np.array([0.0, 0, 1, 1]), np.array([1.0, 1, 0, 1])
    result = accuracy_curve(first, second, np.arange(4), plan([0.1, 0.2, 0.3, 0.4]), [2, 400])
    assert result["curve"] == [
        {"budget": 0, "accuracy": 0.5, "random": 0.5},
        {"budget": 2, "accuracy": 1.0, "random": 0.625},
        {"budget": 4, "accuracy": 0.75, "random": 0.75},
    ]
    assert (result["fixed"], result["broken"]) == (2, 1)


def test_an_answer_that_could_not_be_graded_is_never_counted_wrong():
    first, second = np.array([1.0, 0, 1, np.nan]), np.array([np.nan, 1, np.nan, np.nan])
    chosen = plan([0.1, 0.2, 0.9, 0.9], budget=2, baseline=False)
    result = accuracy_curve(first, second, np.arange(4), chosen, [2])
    assert "leave out 2 that could not be graded" in finding(result)
    assert (result["n"], result["ungraded"]) == (2, 2)
    assert (result["accuracy_before"], result["accuracy"]) == pytest.approx((0.5, 1.0))
    assert result["curve"][-1]["random"] is None


def test_with_no_new_answer_graded_there_is_no_accuracy():
    chosen = plan([0.1, 0.2, 0.9, 0.9], budget=2)
    result = accuracy_curve(np.array([0.0, 0, 1, 1]), np.full(4, np.nan), np.arange(4), chosen, [2])
    assert (result["accuracy_before"], result["accuracy"]) == (None, None)
    assert "unknown" in finding(result) and "%" not in finding(result)


def test_many_samples_of_few_questions_make_no_clear_gain():
    first, second = np.repeat([[0.0] * 5 + [1] * 15, [1.0] * 5 + [0] * 3 + [1] * 12], 16, axis=1)
    gain = accuracy_curve(first, second, np.arange(320) // 16, plan([0.1] * 320), [])["gain"]
    assert gain.low < 0 < gain.value
