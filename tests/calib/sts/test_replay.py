import numpy as np
import pytest

from calib.sts.calibration import Calibration
from calib.sts.records import Records
from calib.sts.replay import replay, schedule
from calib.sts.step_costs import SglangRates, StepRates


def one_at_a_time(chances, rates):
    requests = chances.shape[1]
    kept, verified, expected = [0] * requests, requests, float(requests)
    for position, request in sorted(np.ndindex(chances.shape), key=lambda at: -chances[at]):
        more = expected + chances[position, request]
        if more / rates.seconds(requests, verified + 1) <= expected / rates.seconds(requests, verified):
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


def test_with_sglangs_table_the_scheduler_looks_past_a_jump_but_not_past_a_blocks_end():
    chances = np.array([[0.9, 0.9, 0.9], [0.8, 0.01, 0.8], [0.7, 0.01, 0.0]])[:, :, None]
    # The second draft token loses speed, and only a likely third wins it back.
    assert schedule(chances, SglangRates((1, 3), (100, 60), 8)).ravel().tolist() == [3, 1, 1]
    assert schedule(chances, SglangRates((1, 4), (100, 900), 8)).ravel().tolist() == [3, 3, 2]
