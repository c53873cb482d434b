import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from calib.metrics.calibration import auprc, auroc, brier, ece, reliability

CONFIDENCE = st.one_of(st.floats(0, 1), st.integers(0, 10).map(lambda n: n / 10))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(CONFIDENCE, st.booleans()), min_size=1, max_size=40), st.integers(1, 20))
def test_metrics_agree_with_their_definitions_and_scikit_learn(rows, bins):
    p, y = map(np.array, zip(*rows, strict=True))
    index = np.array([min(int(value * bins), bins - 1) for value in p])
    gaps = [np.mean(index == b) * abs(p[index == b].mean() - y[index == b].mean()) for b in set(index)]
    assert ece(p, y, bins) == pytest.approx(sum(gaps))
    assert brier(p, y) == pytest.approx(metrics.mean_squared_error(y.astype(float), p))
    if 0 < y.sum() < y.size:
        assert auroc(p, y) == pytest.approx(metrics.roc_auc_score(y, p))
        assert auprc(p, y) == pytest.approx(metrics.average_precision_score(y, p))
        assert auprc(p, y, of_wrong=True) == pytest.approx(metrics.average_precision_score(~y, -p))
    else:
        assert auroc(p, y) is None


def test_a_confidence_on_an_edge_belongs_to_the_bin_above():
    found = reliability([0.0, 0.7, 0.75, 1.0], [False, True, False, True])
    assert found.counts.tolist() == [1, 0, 0, 0, 0, 0, 0, 2, 0, 1]
    assert (found.confidence[7], found.accuracy[7]) == (0.725, 0.5)


@pytest.mark.parametrize(
    "rows", [([], []), ([np.nan], [True]), ([0.5], [None]), ([85], [True]), ([0.5], [1, 0])]
)
def test_a_missing_value_never_becomes_a_number(rows):
    with pytest.raises(ValueError):
        ece(*rows)
