from itertools import permutations

import numpy as np
import pytest
from scipy.stats import binom

from calib.metrics.selective import answers_needed, aurc, guaranteed_threshold, risk_coverage


def test_tied_answers_are_kept_or_dropped_together():
    p, y = np.array([0.9, 0.5, 0.5, 0.5, 0.1]), np.array([True, True, False, False, False])
    curve = risk_coverage(p, y)
    assert (curve.coverage.tolist(), curve.risk.tolist()) == ([0.2, 0.8, 1], [0, 0.5, 0.6])
    orders = [[0, *tied, 4] for tied in permutations([1, 2, 3])]
    assert aurc(p, y) == pytest.approx(np.mean([(~y[order]).cumsum() / np.arange(1, 6) for order in orders]))


def test_it_takes_59_right_answers():
    assert answers_needed(0.05, 0.05) == 59
    assert guaranteed_threshold([0.7] * 58, [True] * 58) is None
    assert guaranteed_threshold([0.7] * 59, [True] * 59)[:4] == (0.7, 59, 0, 1)


def test_the_walk_ends_at_its_first_failure():
    p = np.repeat([0.9, 0.8, 0.7], [200, 20, 5000])
    y = np.repeat([False, True, False, True], [2, 198, 20, 5000])
    found = guaranteed_threshold(p, y)
    assert (found.threshold, found.errors) == (0.9, 2)
    assert binom.cdf(2, 200, found.bound) == pytest.approx(0.05)


@pytest.mark.parametrize(("steepness", "floor"), [(0.3, 0.0), (1.0, 0.0), (0.01, 0.1)])
def test_the_guarantee_holds_in_simulation(steepness, floor):
    """Confidence is uniform and P(wrong) linear in it, so any threshold's true error rate is known."""
    random, risk, delta, runs = np.random.default_rng(0), 0.1, 0.1, 1000
    found = []
    for _ in range(runs):
        p = random.random(1500)
        found.append(guaranteed_threshold(p, random.random(1500) > floor + steepness * (1 - p), risk, delta))
    true_risks = np.array([floor + steepness * (1 - one.threshold) / 2 for one in found if one])
    assert (true_risks > risk).sum() <= binom.ppf(0.99, runs, delta)
    assert floor or true_risks.size > runs / 2  # refusing every time would pass too
