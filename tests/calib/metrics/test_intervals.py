import numpy as np
import pytest

from calib.metrics.calibration import HEADLINE, headline
from calib.metrics.intervals import differences, estimate_metrics, mean_interval, metric_intervals


def overconfident(rows, seed=0):
    random = np.random.default_rng(seed)
    p = random.random(rows)
    return p, random.random(rows) < p**2


def width(interval):
    return interval.high - interval.low


@pytest.mark.parametrize("rows", [300, 3000])
def test_widths_match_a_plain_bootstrap(rows):
    p, y = overconfident(rows)
    picks = np.random.default_rng(1).integers(rows, size=(800, rows))
    plain = [headline(p[pick], y[pick]) for pick in picks]
    for name, interval in metric_intervals(p, y).items():
        low, high = np.percentile([draw[name] for draw in plain], [2.5, 97.5])
        assert interval.value == headline(p, y)[name]
        assert width(interval) == pytest.approx(high - low, rel=0.15)


def test_intervals_hold_the_truth_about_95_times_in_100():
    truth = headline(*overconfident(1_000_000))
    runs = [metric_intervals(*overconfident(300, seed)) for seed in range(1, 201)]
    for name in HEADLINE:
        assert 0.9 <= np.mean([run[name].low <= truth[name] <= run[name].high for run in runs]) < 1


def test_repeating_each_answer_adds_no_certainty():
    p, y = overconfident(100)
    questions = np.repeat(np.arange(100), 16)
    once, repeated = metric_intervals(p, y), metric_intervals(p[questions], y[questions], questions)
    assert repeated["brier"] == pytest.approx(once["brier"])
    assert mean_interval(y[questions], questions) == pytest.approx(once["accuracy"])


def test_pairing_sees_a_change_that_separate_intervals_hide():
    p, y = overconfident(500)
    nudged = p * 0.98
    change = differences(estimate_metrics(p, y), estimate_metrics(nudged, y))
    assert change["brier"].high < 0
    assert width(change["brier"]) < width(metric_intervals(p, y)["brier"]) / 10
    assert change["accuracy"] == (0, 0, 0)


def test_one_class_has_no_auroc():
    assert metric_intervals([0.2, 0.9], [True, True])["auroc"] is None
    assert metric_intervals([0.2, 0.9], [False, True])["auroc"] == (1, 1, 1)
