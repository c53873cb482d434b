import json

import numpy as np
import pytest

from calib.metrics.calibration import ece
from calib.sts.bias import fit_biases, fit_shared_scale
from calib.sts.calibration import Calibration, survival
from calib.sts.fit import Grid, SliceScorer, fit_temperatures
from calib.sts.judgement import score
from calib.sts.record_files import read_records
from calib.sts.records import Records


@pytest.mark.parametrize("name", ["smollm2", "dspark_tiny"])
def test_matches_the_pull_request(data, name):
    expected = json.loads((data / "sts/expected.json").read_text())[name]
    records, unseen = (read_records([str(data / f"sts/{name}_{part}.jsonl")]) for part in ("fit", "held_out"))
    fit = fit_temperatures(records)
    for key in ("temperatures", "cumulative_ece_before", "cumulative_ece_after"):
        assert fit.as_file(records, [])[key] == pytest.approx(expected[key], rel=1e-10)
    for key, calibration in (("before", Calibration.identity(7)), ("after", fit.calibration)):
        found = score(unseen, calibration.confidence(unseen.logits)).summary()
        for metric, value in expected[f"held_out_{key}"].items():
            assert found[metric] == pytest.approx(value, abs=1e-7)


def test_a_bias_mends_what_no_temperature_can(data):
    records, unseen = (
        read_records([str(data / f"sts/smollm2_{part}.jsonl")]) for part in ("fit", "held_out")
    )
    assert score(unseen, fit_biases(records).confidence(unseen.logits)).ece_mean.value <= 0.03


@pytest.mark.parametrize("scale", [1, 300])
def test_every_curve_is_the_definition(simulate, scale):
    records = simulate(500, scale=scale)
    fit = fit_temperatures(records, Grid(0.1, 10, 41), bins=15)
    for position, curve in enumerate(fit.curves):
        reach = records.lengths > position
        for temperature, value in zip(fit.grid.points, curve, strict=True):
            calibration = Calibration.of_temperatures([*fit.temperatures[:position], temperature])
            chances = survival(calibration.confidence(records.logits[: position + 1]))[-1]
            assert value == pytest.approx(
                ece(chances[reach], records.accepted[reach] > position, 15), abs=1e-12
            )


def test_slices_give_the_same_bits_as_the_whole_grid(simulate):
    records, grid = simulate(300), Grid()
    used = SliceScorer(records)
    for settled in ([1.3], [1.3, 0.7], [2.0, 0.7], []):
        slices = [used.curve(settled, each) for each in grid.slices(7)]
        assert np.array_equal(np.concatenate(slices), SliceScorer(records).curve(settled, grid.points))
    assert len(grid.points) == 257 and 1.0 in grid.points


def test_sharpened_logits_give_back_their_factor(simulate):
    assert fit_temperatures(simulate(60_000, scale=2)).temperatures == pytest.approx([2] * 4, rel=0.1)


def test_a_tie_goes_to_the_smallest_temperature():
    records = Records(np.zeros((2, 4)), np.full(4, 2), np.array([0, 1, 2, 2]))
    assert fit_temperatures(records).temperatures == pytest.approx([0.05, 0.05])


def test_the_bias_fit_undoes_a_scale_and_a_shift(simulate):
    fitted = fit_biases(simulate(40_000, scale=2, shift=-3))
    assert fitted.scales == pytest.approx([0.5] * 4, abs=0.03)
    assert fitted.biases == pytest.approx([1.5] * 4, abs=0.08)


def test_a_shared_scale_leaves_each_position_its_own_bias(simulate):
    fitted = fit_shared_scale(simulate(40_000, scale=2, shift=np.array([[-3], [0], [1], [2]])))
    assert len(set(fitted.scales)) == 1 and fitted.scales[0] == pytest.approx(0.5, abs=0.02)
    assert fitted.biases == pytest.approx([1.5, 0, -0.5, -1], abs=0.08)


def test_the_bias_fit_stays_sane_where_nothing_was_accepted(simulate):
    records = simulate(200)
    fitted = fit_biases(Records(records.logits, records.lengths, np.zeros(200, np.int64)))
    assert fitted.confidence(records.logits)[0].max() < 0.1
    assert all(0 < scale <= 1 for scale in fitted.scales[1:])
    assert fitted.biases[1:] == pytest.approx(0, abs=1e-3)
