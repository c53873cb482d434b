import numpy as np
import pytest
from scipy import stats

from calib.metrics.significance import compare_paired, compare_unpaired


def test_unpaired_tests_are_one_sided():
    high, low = np.random.default_rng(0).normal([[1], [0]], 1, (2, 400))
    result, reverse = compare_unpaired(high, low), compare_unpaired(low, high)
    assert max(result.mann_whitney_p, result.welch_p) < 1e-20
    assert min(reverse.mann_whitney_p, reverse.welch_p) > 0.99
    assert result.cohens_d == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_large_samples_with_ties_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    x, y, z = rng.integers(9, size=400), rng.integers(2, 7, size=70), rng.integers(9, size=400)
    result = compare_unpaired(x, y)
    assert result.mann_whitney_p == pytest.approx(stats.mannwhitneyu(x, y, alternative="greater").pvalue)
    assert result.welch_p == pytest.approx(
        stats.ttest_ind(x, y, equal_var=False, alternative="greater").pvalue
    )
    assert compare_paired(x, z).wilcoxon_p == pytest.approx(stats.wilcoxon(x, z).pvalue)


@pytest.mark.parametrize("seed", range(5))
def test_wilcoxon_is_exact_with_ties(seed):
    first, second = np.random.default_rng(seed).integers(4, size=(2, 9))
    result = compare_paired(first, second)
    exact = stats.wilcoxon(first, second, method=stats.PermutationMethod(n_resamples=np.inf))
    assert result.wilcoxon_p == pytest.approx(exact.pvalue)
    assert result.paired_t_p == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_two_more_questions_of_thirty_are_no_evidence():
    result = compare_paired([1] * 30 + [np.nan], [0, 0] + [1] * 29)
    assert (result.wins, result.ties, result.losses, result.wilcoxon_p) == (2, 28, 0, 0.5)


def test_undefined_tests_give_none():
    assert compare_paired([1, 0], [1, 0])[4:] == (1, None, None)
    assert compare_paired([np.nan], [1]).difference is None
    assert compare_unpaired([1], [2, 3]) == (None, None, None)
    assert compare_unpaired([2, 2], [1, 1]).welch_p is None
