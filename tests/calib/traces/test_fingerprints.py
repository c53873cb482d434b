import datetime

import pyarrow as pa
import pytest

from calib.traces.fingerprints import fingerprints


def of(*rows):
    table = pa.Table.from_pylist(list(rows))
    return fingerprints(table, table.column_names).tolist()


@pytest.mark.parametrize(
    "values",
    [
        ["", "a", "A", "a ", None],
        [0.1, 0.1 + 1e-16, 1.0, None],
        [True, False, None],
        [b"\xff", b"", None],
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        [[], ["a"], ["a", "b"], ["b", "a"], ["ab"], ["a", None], None],
        [[1.0, 2.0], [2.0, 1.0], [1.0], [1.0, 2.0, 0.0], [-1.0, -2.0]],
        [
            [{"role": "user", "content": "a"}],
            [{"role": "a", "content": "user"}],
            [{"role": "user", "content": ""}],
        ],
    ],
)
def test_rows_differ_as_their_values_do_wherever_they_stand(values):
    together = of(*({"x": value} for value in values))
    assert len(set(together)) == len(values)
    assert together == [of({"x": value})[0] for value in values]
    sliced = pa.table({"x": values}).slice(1)
    assert fingerprints(sliced, ["x"]).tolist() == together[1:]


def test_what_depends_on_the_other_rows_of_a_file_does_not_count():
    assert of({"a": 1, "b": "x"}) == of({"b": "x", "a": 1.0, "c": None}) == of({"a": "1", "b": "x"})
    assert of({"a": "x", "b": "y"}) != of({"a": "y", "b": "x"})
    assert of({"a": 12345678901, "b": [1, 2]}) == of({"a": 12345678901.0, "b": [1.0, 2.0]})
