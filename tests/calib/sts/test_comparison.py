import numpy as np

from calib.sts.bias import fit_biases
from calib.sts.calibration import Calibration
from calib.sts.comparison import FOLDS, compare, cross_validate, judge
from calib.sts.fit import Fit, fit_temperatures
from calib.sts.judgement import change, runs, score
from calib.sts.records import Records


def verdicts(fitted, unseen):
    temperatures = fit_temperatures(fitted).calibration
    methods = {"raw": Calibration.identity(4), "sts": temperatures, "bias": fit_biases(fitted)}
    judged = {name: judge(unseen, each.confidence(unseen.logits)) for name, each in methods.items()}
    comparison = compare(len(unseen), judged)
    return {method: each.verdict for method, each in comparison.changes.items()}


def test_verdicts(simulate):
    sharp = simulate(3000, scale=3)
    assert verdicts(sharp, simulate(3000, scale=3, seed=1)) == {"sts": "helped", "bias": "helped"}
    assert verdicts(sharp, simulate(3000, seed=1)) == {"sts": "hurt", "bias": "hurt"}
    assert "helped" not in verdicts(simulate(3000), simulate(3000, seed=1)).values()


def test_a_flat_confidence_has_not_helped_though_its_ece_is_lower(simulate):
    records = simulate(5000, scale=2)
    rates = [np.mean(records.accepted[(records.lengths > k) & (records.accepted >= k)] > k) for k in range(4)]
    raw = score(records, Calibration.identity(4).confidence(records.logits))
    found = change(raw, score(records, np.tile(np.array(rates)[:, None], len(records))))
    assert found.ece_mean.high < 0
    assert found.verdict == "hurt"


def test_intervals_cover_the_true_value(simulate):
    def scored(count, seed):
        records = simulate(count, scale=3, seed=seed)
        return score(records, Calibration.identity(4).confidence(records.logits)).ece_mean

    truth = scored(200_000, 100).value
    assert sum(low <= truth <= high for _, low, high in (scored(2000, seed) for seed in range(40))) >= 34


def test_cross_validation_never_sees_a_records_own_label(simulate):
    records = simulate(400, scale=2)
    first = runs(400) % FOLDS == 0
    spoiled = Records(records.logits, records.lengths, np.where(first, 0, records.accepted))
    before, after = cross_validate(records, Fit()), cross_validate(spoiled, Fit())
    for method in ("sts", "bias"):
        assert np.array_equal(before[method][:, first], after[method][:, first])
        assert not np.array_equal(before[method][:, ~first], after[method][:, ~first])


def test_a_position_that_a_fold_never_reaches_keeps_its_confidence():
    lengths = np.array([2] + [1] * 29)
    records = Records(np.ones((2, 30)) * (np.arange(2)[:, None] < lengths), lengths, np.arange(30) % 2)
    confidences = cross_validate(records, Fit())
    assert confidences["sts"][1, 0] == confidences["raw"][1, 0]
