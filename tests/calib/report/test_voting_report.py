import pytest

from calib.metrics.intervals import mean_interval
from calib.metrics.significance import compare_paired
from calib.voting.report.section import difference


@pytest.mark.parametrize(
    ("wins", "losses", "words"),
    [
        (9, 0, "better than majority"),
        (0, 9, "worse than majority"),
        (3, 2, "no clear difference"),
        (5, 0, "rests on 5 differing questions and could be chance (Wilcoxon p = 0.06)"),
    ],
)
def test_a_difference_is_clear_only_if_the_interval_and_the_exact_test_agree(wins, losses, words):
    gaps = [1] * wins + [-1] * losses + [0] * (30 - wins - losses)
    assert words in difference(mean_interval(gaps), compare_paired(gaps, 0)._asdict())
