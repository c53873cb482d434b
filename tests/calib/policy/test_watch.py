import numpy as np
import pyarrow as pa
import pytest
from answers import simulated
from scipy.stats import binom

import calib
from calib.errors import InputError
from calib.metrics.groups import Group
from calib.policy.watch import watch
from calib.traces.schema import with_columns


@pytest.fixture(scope="module")
def policy():
    return calib.fit(simulated(3000), ["signal_a", "loss"]).policy


def test_the_alarm_finds_a_doubled_error_rate_and_keeps_to_its_false_alarm_rate(policy):
    random, index = np.random.default_rng(0), np.arange(500)

    def alarms(error, runs):
        columns = {"confidence": np.ones(500), "question_index": index, "answer_index": index}
        tables = (pa.table(columns | {"correct": random.random(500) > error}) for _ in range(runs))
        return sum(watch([Group("", {}, rows)], policy)["broken"] for rows in tables)

    assert alarms(policy.risk, 400) <= binom.ppf(0.99, 400, 0.025)
    assert alarms(2 * policy.risk, 100) >= 95


def test_served_rows_are_judged_by_their_own_confidence(policy):
    rows = simulated(2000, 1, shift=-2)
    served = policy.apply(rows).select(["question_id", "correct", "confidence", "scorer_policy"])
    from_signals, as_served = (
        calib.evaluate(table, policy=policy).summary["policy"] for table in (rows, served)
    )
    assert from_signals == as_served and as_served["broken"]
    with pytest.raises(InputError, match="No row has all the signals"):
        calib.evaluate(with_columns(served, scorer_policy=["another"] * 2000), policy=policy)


def test_a_broken_latest_period_is_not_hidden_by_earlier_ones(policy):
    months = {"2026-01-05": simulated(9000, 1, shift=1), "2026-02-05": simulated(800, 2, shift=-2)}
    rows = pa.concat_tables(with_columns(table, time=[day] * len(table)) for day, table in months.items())
    watched = calib.evaluate(rows, policy=policy, group_by="time:month").summary["policy"]
    assert (watched["overall"]["verdict"], watched["latest"]["verdict"], watched["broken"]) == (
        "holds",
        "broken",
        True,
    )


def test_without_labels_the_shift_is_reported(policy):
    rows = simulated(2000, 1).drop_columns("correct")
    steady = calib.evaluate(rows, policy=policy)
    assert "cannot be checked without verdicts" in repr(steady) and repr(steady).count("no clear shift") == 2
    lower = with_columns(rows, signal_a=rows["signal_a"].to_numpy() - 1)
    overall = calib.evaluate(lower, policy=policy).summary["policy"]["overall"]
    assert overall["confidence_change"]["high"] < 0 and overall["coverage_change"]["high"] < 0
