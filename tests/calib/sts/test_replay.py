import numpy as np
import pytest

from calib.errors import InputError
from calib.sts.calibration import Calibration
from calib.sts.records import Records
from calib.sts.replay import StepRates, replay, schedule


def one_at_a_time(chances, rates):
    requests = chances.shape[1]
    kept, verified, expected = [0] * requests, requests, float(requests)
    for position, request in sorted(np.ndindex(chances.shape), key=lambda at: -chances[at]):
        more = expected + chances[position, request]
        if more * rates.at(np.array(verified + 1)) <= expected * rates.at(np.array(verified)):
            break
        kept[request], verified, expected = kept[request] + 1, verified + 1, more
    return kept


@pytest.mark.parametrize(
    "rates", [StepRates((1, 64), (100, 30)), StepRates((1, 12, 13, 40), (90, 90, 60, 60))]
)
def test_the_scheduler_admits_tokens_as_the_paper_does(rates):
    chances = np.random.default_rng(0).random((5, 30, 6)).cumprod(axis=0)
    assert schedule(chances, rates).tolist() == [one_at_a_time(chances[:, step], rates) for step in range(30)]


def test_thresholds_by_hand():
    records = Records(np.zeros((3, 2)), np.array([3, 2]), np.array([3, 0]))
    found = replay(records, np.array([[0.9, 0.8], [0.4, 0.6], [0.9, 0.99]])).thresholds
    assert list(vars(found[0.0]).values()) == pytest.approx([2.5, 1 + (1.584 + 1.28) / 2, 2.5, 5 / 7])
    assert list(vars(found[0.5]).values()) == pytest.approx([1.5, 1 + (0.9 + 1.28) / 2, 1.5, 3 / 5])


def test_true_confidence_predicts_the_length_and_schedules_better(simulate):
    records = simulate(20_000, shift=3)
    wrong, right = (
        replay(records, Calibration(np.ones(4), np.full(4, bias)).confidence(records.logits)).scheduler[256]
        for bias in (0.0, -3.0)
    )
    assert right.predicted_length == pytest.approx(right.real_length, rel=0.02)
    assert wrong.predicted_length > 1.3 * wrong.real_length
    assert right.tokens_per_second > wrong.tokens_per_second > wrong.uncut_tokens_per_second


def test_a_steps_table_is_read_in_any_order(tmp_path):
    (tmp_path / "sps.csv").write_text("Tokens;Steps per second\n101;50\n1;100\n")
    rates = StepRates.read(str(tmp_path / "sps.csv"))
    assert rates.at(np.array([1, 51, 202])) == pytest.approx([100, 1 / 0.015, 25])


@pytest.mark.parametrize("rows", ["1,100", "1,100\n1,90", "1,100\n2,0", "1,100\n2,fast", "1,100\n2,"])
def test_a_bad_steps_table_is_refused(tmp_path, rows):
    (tmp_path / "sps.csv").write_text(f"tokens,steps_per_second\n{rows}\n")
    with pytest.raises(InputError, match=r"sps\.csv"):
        StepRates.read(str(tmp_path / "sps.csv"))
