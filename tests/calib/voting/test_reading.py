import json

import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.traces.readers import list_parts
from calib.voting.analysis import analyse, vote_on
from calib.voting.grouping import build_sample_sets
from calib.voting.options import VoteOptions
from calib.voting.reading import READING, number_samples, reduce_part, stack


def by_workers(folder, **reading):
    """What Ray's workers, and then the driver, make of a folder."""
    parts = list_parts([folder], **READING, **reading)
    return stack(list(number_samples((part, reduce_part(part, [10], 16, reading)[0]) for part in parts)))


def write(folder, name, *files):
    for index, rows in enumerate(files):
        (folder / f"{name}{index}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


@pytest.mark.parametrize(("extra", "rename"), [({}, {}), ({"sample": 0}, {"sample": ""})])
def test_samples_are_numbered_across_files(tmp_path, extra, rename):
    write(tmp_path, "part-", *[[{"question_id": "q", "answer": "1"} | extra]] * 2)
    assert by_workers(tmp_path, rename=rename)["sample"].to_pylist() == [0, 1]


@pytest.mark.parametrize(("extra", "rename"), [({"sample": 0}, {}), ({"draw": 0}, {"sample": "draw"})])
def test_a_sample_that_two_files_give_is_refused(tmp_path, extra, rename):
    write(tmp_path, "part-", *[[{"question_id": "q", "answer": "1"} | extra]] * 2)
    with pytest.raises(InputError, match="same key"):
        by_workers(tmp_path, rename=rename)


def test_two_files_questions_under_one_id_do_not_vote_together(tmp_path):
    write(tmp_path, "part-", *([{"id": 1, "question": text, "answer": "1"}] for text in ("Why?", "How?")))
    assert len(by_workers(tmp_path)["question_id"].unique()) == 2


def both_ways(folder):
    (group,) = vote_on([folder], VoteOptions()).summary["groups"]
    assert analyse(build_sample_sets(by_workers(folder), [10]), VoteOptions()).summary["groups"] == [group]
    return group["questions"], group["traces_a_question"], group["accuracy"]["majority"]


def test_files_of_the_same_questions_are_samples_of_one_data_set(tmp_path):
    files = (
        [{"question": f"{q} + 0?", "gold": q, "answer": q + (q == attempt)} for q in range(3)]
        for attempt in range(3)
    )
    assert both_ways(write(tmp_path, "monday", *files)) == (3, [3, 3], 1)


def test_real_files_of_one_seed_each(data):
    assert both_ways(data / "cases/files/one_file_a_seed") == (3, [3, 3], 1)
    assert both_ways(data / "results/nemo")[:2] == (7, [3, 3])


def test_a_table_in_memory_gets_an_answer_a_question_in_order():
    table = pa.table({"question": ["Z?", "A?", "Z?", "Z?", "A?"], "said": ["3", "b", "0.5", "1/2", "b"]})
    answers = vote_on([table], VoteOptions(), rename={"answer": "said"}).answers.to_pydict()
    assert (answers["question"], answers["answer"], answers["confidence"]) == (
        ["Z?", "A?"],
        ["0.5", "b"],
        [2 / 3, 1],
    )
