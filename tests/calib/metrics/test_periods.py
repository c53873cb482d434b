import pytest

from calib.errors import InputError
from calib.metrics.periods import periods_of


@pytest.mark.parametrize(
    "written",
    [
        "2026-01-31",
        "2026-01-31T00:30:00+02:00",
        "1769860800",
        "1.7698608e+12",
        "20260131",
        "31.1.2026",
        "1/31/2026 9:00",
    ],
)
def test_times_as_people_store_them(written):
    labels = [periods_of([written], "time", unit)[0].label for unit in ("day", "week", "month")]
    assert labels == ["2026-01-31", "2026-W05", "2026-01"]


def test_what_is_no_clear_time_is_refused():
    with pytest.raises(InputError, match="day or the month first"):
        periods_of(["01/02/2026", "03/02/2026"], "time", "week")
    with pytest.raises(InputError, match="'soon' is not a time"):
        periods_of(["2026-01-31", "soon"], "time", "week")


def test_periods_that_are_given_are_put_in_order():
    for column, values in (("when", ["2026-W9", "2026-W10"]), ("Week", ["week 9", "week 10"])):
        assert [period.label for period in sorted(periods_of(values[::-1], column, None))] == values
    assert periods_of(["9", "10"], "product", None) is None
