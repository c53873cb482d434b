from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from calib.errors import JobError
from calib.sts.bias import fit_biases
from calib.sts.calibration import Calibration
from calib.sts.comparison import Study
from calib.sts.fit import fit_temperatures
from calib.sts.judgement import change, runs, score
from calib.sts.methods import FOLDS, engine_estimate, out_of_fold
from calib.sts.records import Records
from calib.sts.report.simulation import simulation_section


def compared(fitted, unseen=None):
    study = Study(fitted, {"unseen": unseen} if unseen else {})
    with ThreadPoolExecutor(1) as pool:
        study.start(lambda: fit_temperatures(fitted), pool)
    [comparison] = study.comparisons().values()
    return comparison


def verdicts(fitted, unseen=None):
    return {method: each.verdict for method, each in compared(fitted, unseen).changes.items()}


def fit_sts(records):
    return fit_temperatures(records).calibration


def test_verdicts(simulate):
    sharp = simulate(3000, scale=3)
    assert verdicts(sharp, simulate(3000, scale=3, seed=1)) == {"sts": "helped", "bias": "helped"}
    assert verdicts(sharp, simulate(3000, seed=1)) == {"sts": "hurt", "bias": "hurt"}
    assert verdicts(sharp) == {"sts": "helped", "bias": "helped"}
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


@pytest.mark.parametrize(
    "confidence",
    [lambda each: out_of_fold(each, fit_sts), lambda each: out_of_fold(each, fit_biases), engine_estimate],
)
def test_cross_validation_never_sees_a_records_own_label(simulate, confidence):
    records = simulate(400, scale=2)
    records, first = replace(records, top_log_odds=records.logits), runs(400) % FOLDS == 0
    spoiled = replace(records, accepted=np.where(first, 0, records.accepted))
    before, after = confidence(records), confidence(spoiled)
    assert np.array_equal(before[:, first], after[:, first])
    assert not np.array_equal(before[:, ~first], after[:, ~first])


def test_a_position_that_a_fold_never_reaches_keeps_its_confidence():
    lengths = np.array([2] + [1] * 29)
    records = Records(np.ones((2, 30)) * (np.arange(2)[:, None] < lengths), lengths, np.arange(30) % 2)
    assert out_of_fold(records, fit_sts)[1, 0] == Calibration.identity(2).confidence(records.logits)[1, 0]


def test_the_references_say_how_much_there_was_to_win(simulate):
    # The head knows nothing, and the top probability knows all that can be known.
    informed = simulate(4000, scale=3, shift=4)
    records = replace(informed, logits=simulate(4000, seed=1).logits, top_log_odds=informed.logits)
    comparison = compared(records)
    speed = {name: each.scheduler[256].tokens_per_second for name, each in comparison.replays.items()}
    assert speed["perfect"] > speed["engine_estimate"] > 1.02 * max(speed["raw"], speed["sts"], speed["bias"])
    perfect = comparison.replays["perfect"].thresholds[0.5]
    assert (perfect.real_length, perfect.gained_per_verified) == (1 + records.accepted.mean(), 1)
    section = simulation_section({"chat": comparison}, None)
    assert section.blocks[1].rows[-1][-1] == f"{speed['perfect'] / speed['raw'] - 1:+.1%}"
    assert "(engines' estimate)" in section.finding and comparison.summary()["note"] is None


def test_without_top_probabilities_the_engines_estimate_is_left_out_with_a_word(simulate):
    comparison = compared(simulate(100), simulate(100, seed=1))
    assert list(comparison.summary()["simulated"]) == ["raw", "sts", "bias", "perfect"]
    assert "estimate is left out" in simulation_section({"chat": comparison}, None).finding


def test_a_failed_search_leaves_no_thread_waiting(simulate):
    def fail():
        raise JobError("lost")

    with pytest.raises(JobError), ThreadPoolExecutor(1) as pool:
        Study(simulate(100), {}).start(fail, pool)
