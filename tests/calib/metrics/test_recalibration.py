import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from calib.metrics.calibration import brier, ece
from calib.metrics.recalibration import fit_isotonic, fit_logistic, out_of_fold


def test_fits_recover_a_known_curve():
    logit, total = np.linspace(-4, 4, 30), np.full(30, 1e6)
    assert fit_logistic(logit, total / (1 + np.exp(1 - logit / 2)), total) == pytest.approx(
        [0.5, -1], abs=1e-3
    )
    values, right = np.linspace(0, 1, 30), np.random.default_rng(0).integers(2, size=30).astype(float)
    expected = IsotonicRegression().fit_transform(values, right)
    assert fit_isotonic(values, right, np.ones(30)) == pytest.approx(expected)


def test_both_baselines_mend_overconfidence():
    random = np.random.default_rng(0)
    chance = random.random(4000)
    p, y = chance**0.3, random.random(4000) < chance
    fits = out_of_fold(p, y)
    assert list(fits) == ["platt", "isotonic"]
    assert all(ece(fitted, y) < 0.04 < 0.2 < ece(p, y) for fitted in fits.values())


def test_no_fit_sees_the_question_that_it_scores():
    random = np.random.default_rng(0)
    p, y = random.random(40), random.random(40) < 0.5
    questions = np.repeat(np.arange(40), 20)
    flipped = y ^ (np.arange(40) == 7)
    first, second = (out_of_fold(p[questions], verdicts[questions], questions) for verdicts in (y, flipped))
    for name in first:
        assert first[name][questions == 7] == pytest.approx(second[name][questions == 7])
        assert first[name] != pytest.approx(second[name])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("p", [[1.0] * 20, [0.0, 1.0] * 10, [0.3] * 20, [5e-324, 1 - 1e-16] * 10])
@pytest.mark.parametrize("y", [[True] * 20, [False, True] * 10])
def test_degenerate_data_gives_finite_confidences(p, y):
    assert [brier(fitted, y) < 0.5 for fitted in out_of_fold(p, y).values()] == [True, True]
