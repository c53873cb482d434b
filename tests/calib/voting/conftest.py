import pyarrow as pa
import pytest

from calib.traces.schema import SCHEMA
from calib.voting.grouping import build_sample_sets
from calib.voting.reduction import reduce_traces
from calib.voting.studies import ABLATED_POSITIONS


@pytest.fixture(scope="session")
def sets_of():
    """Polls from rows of traces, whose key and gold have defaults."""

    def build(rows, positions=ABLATED_POSITIONS, window=2048, **options):
        defaults = {"model": "m", "dataset": "d", "question_id": "q", "gold": ["1"]}
        table = pa.Table.from_pylist([defaults | {"sample": i} | row for i, row in enumerate(rows)], SCHEMA)
        return build_sample_sets(reduce_traces(table, positions, window), positions, window, **options)

    return build
