import json

import numpy as np
import pytest

from calib.errors import InputError
from calib.sts.step_costs import read_step_costs

RATES = {"sample_batch_tokens": [8, 16, 64], "sample_steps_per_sec": [100, 80.0, 50], "max_batch_tokens": 128}
ADDITIVE = {
    "bias_seconds": 0.01,
    "bs_probes": [1, 5],
    "alpha_seconds": [0, 0.004],
    "m_probes": [10, 110],
    "theta_seconds": [0, 0.02],
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, text):
        (tmp_path / name).write_text(text)
        return read_step_costs(str(tmp_path / name))

    return write_and_read


def test_a_steps_table_is_read_in_any_order(read):
    rates = read("sps.csv", "Tokens;Steps per second\n101;50\n1;100\n")
    assert rates.seconds(1, np.array([1, 51, 202])) == pytest.approx([0.01, 0.015, 0.04])
    # Run folders store these names.
    assert vars(rates) == {"tokens": (1, 101), "steps_per_second": (100, 50)}


@pytest.mark.parametrize(
    "rows", ["1,100", "1,100\n1,90", "1,100\n2,0", "1,100\n2,fast", "1,100\n2,", "1,100\n2.048,9"]
)
def test_a_bad_steps_table_is_refused(read, rows):
    with pytest.raises(InputError, match=r"sps\.csv"):
        read("sps.csv", f"tokens,steps_per_second\n{rows}\n")


@pytest.mark.parametrize("indent", [None, 2])
def test_sglangs_rates_hold_up_to_the_next_probe(read, indent):
    seconds = read("sps.json", json.dumps(RATES, indent=indent)).seconds(1, np.array([1, 15, 16, 128, 256]))
    assert 1 / seconds == pytest.approx([100, 100, 80, 50, 25])


def test_sglangs_additive_costs_depend_on_requests_and_tokens(read):
    costs = read("sps.json", json.dumps(ADDITIVE))
    assert costs.seconds(2, np.array([2, 60, 220])) == pytest.approx([0.011, 0.021, 0.062])
    assert costs.seconds(10, np.array([10])) == pytest.approx([0.014])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (RATES | {"sample_batch_tokens": [8, 8, 64]}, "sample_batch_tokens must rise"),
        (RATES | {"sample_steps_per_sec": [100, 80]}, "one value for each"),
        (RATES | {"sample_steps_per_sec": [100, 80, 0]}, "sample_steps_per_sec: .*greater than 0"),
        (RATES | {"max_batch_tokens": 32}, "max_batch_tokens is below"),
        ({"bias_seconds": 0.01}, "bs_probes: Field required"),
        (ADDITIVE | {"theta_seconds": [-1, 0]}, "takes no time"),
        ({"samples": [1, 2]}, "Or name SGLang's"),
    ],
)
def test_a_bad_table_of_sglangs_is_refused_with_its_cause(read, table, message):
    with pytest.raises(InputError, match=rf"sps\.json.*{message}"):
        read("sps.json", json.dumps(table))
