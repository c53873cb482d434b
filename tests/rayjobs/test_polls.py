import json
import pickle

import pytest

from calib.errors import InputError
from calib.traces.keys import Keys
from calib.voting.reading import stack
from rayjobs.settings.polls import PollSettings
from rayjobs.stages.sample_sets import PollSource, _reduce_part


def samples_by_workers(folder, extra, column):
    """What Ray's workers and then the driver do with a question that spans two files."""
    for index in range(2):
        (folder / f"part-{index}.jsonl").write_text(json.dumps({"question_id": "q", "answer": "1"} | extra))
    source = PollSource(PollSettings(inputs=[str(folder)], column=column))
    keys, tables = Keys(["scorer"]), []
    for index, part in enumerate(source.parts):
        row = _reduce_part(source.parts, source.options, [10], 16, {"id": index})
        tables += [source._keyed(keys, part, table) for table in pickle.loads(row["result"])]
    return stack(tables)["sample"].to_pylist()


@pytest.mark.parametrize(("extra", "column"), [({}, {}), ({"sample": 0}, {"sample": ""})])
def test_samples_are_numbered_across_files(tmp_path, extra, column):
    assert samples_by_workers(tmp_path, extra, column) == [0, 1]


@pytest.mark.parametrize(("extra", "column"), [({"sample": 0}, {}), ({"draw": 0}, {"sample": "draw"})])
def test_a_sample_that_two_files_give_is_refused(tmp_path, extra, column):
    with pytest.raises(InputError, match="same key"):
        samples_by_workers(tmp_path, extra, column)
