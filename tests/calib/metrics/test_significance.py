import numpy as np
import pytest
from scipy import stats

from calib.metrics.significance import compare_paired, compare_unpaired, paired_interval


def test_unpaired_tests_are_one_sided():
    high, low = np.random.default_rng(0).normal([[1], [0]], 1, (2, 400))
    result, reverse = compare_unpaired(high, low), compare_unpaired(low, high)
    assert max(result.mann_whitney_p, result.welch_p) < 1e-20
    assert min(reverse.mann_whitney_p, reverse.welch_p) > 0.99
    assert result.cohens_d == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_the_sign_flip_and_wilcoxon_tests_are_exact_on_few_pairs(seed):
    gaps = np.random.default_rng(seed).integers(-2, 4, size=10)
    exact = stats.permutation_test([gaps], np.mean, permutation_type="samples", n_resamples=np.inf)
    assert compare_paired(gaps, 0).sign_flip_p == pytest.approx(exact.pvalue)
    assert compare_paired(gaps[:7], 0).wilcoxon_p == pytest.approx(stats.wilcoxon(gaps[:7]).pvalue)


@pytest.mark.parametrize(
    ("wins", "losses"), [(0, 0), (5, 0), (6, 0), (0, 6), (13, 4), (12, 4), (30, 0), (3, 2)]
)
def test_on_right_and_wrong_the_interval_agrees_with_wilcoxon(wins, losses):
    gaps = [1] * wins + [-1] * losses + [0] * (30 - wins - losses)
    (value, low, high), test = paired_interval(gaps), compare_paired(gaps, 0)
    assert low <= value <= high and test.sign_flip_p == pytest.approx(test.wilcoxon_p)
    assert (low > 0 or high < 0) == (test.wilcoxon_p < 0.05)


def test_the_interval_agrees_with_its_test_and_covers_the_truth():
    samples = np.random.default_rng(0).choice([-1, -0.5, 0, 0.25, 1], (300, 60), p=[0.1, 0.1, 0.4, 0.2, 0.2])
    _, low, high = np.array([paired_interval(gaps) for gaps in samples]).T
    assert 0.92 <= np.mean((low <= 0.1) & (high >= 0.1)) <= 0.98
    significant = [compare_paired(gaps, 0).sign_flip_p < 0.05 for gaps in samples[:40]]
    assert significant == ((low > 0) | (high < 0))[:40].tolist() and any(significant)


def test_two_more_questions_of_thirty_are_no_evidence():
    result = compare_paired([1] * 30 + [np.nan], [0, 0] + [1] * 29)
    assert (result.wins, result.ties, result.losses, result.wilcoxon_p) == (2, 28, 0, 0.5)


def test_undefined_tests_give_none():
    assert compare_paired([1, 0], [1, 0])[4:] == (1, 1, None, None)
    assert compare_paired([np.nan], [1]).difference is None
    assert compare_unpaired([1], [2, 3]) == (None, None, None)
    assert compare_unpaired([2, 2], [1, 1]).welch_p is None
