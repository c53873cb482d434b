import os
import pickle

import numpy as np
import pytest

from calib.errors import InputError
from calib.traces.readers import read_traces


def save(file, protocol=4, confs=(4.5, 6.25), **extra):
    trace = {
        "text": "So 7.",
        "token_ids": [1, 2],
        "confs": confs,
        "extracted_answer": "7",
        "stop_reason": "stop",
    }
    record = {"qid": np.int64(3), "question": "?", "ground_truth": 7, "all_traces": [trace, {"text": "Hm"}]}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(record | extra, protocol))
    return str(file)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "confs",
    [
        [4.5, 6.25],
        list(np.array([4.5, 6.25])),
        list(np.float16([4.5, 6.25])),
        np.array([4.5, 6.25], ">f4"),
        np.array([4.5, 6.25]),
    ],
)
def test_plain_and_numpy_values_are_read(tmp_path, protocol, confs):
    config = {"model": np.str_("org/model"), "greedy": np.False_}
    first, second = read_traces(
        [save(tmp_path / "aime" / "qid3_1_2.pkl", protocol, confs, config=config)]
    ).to_pylist()
    assert first == {
        "model": "org/model",
        "dataset": "aime",
        "question_id": "3",
        "sample": 0,
        "question": "?",
        "gold": ["7"],
        "response": "So 7.",
        "answer": "7",
        "token_confidence": [4.5, 6.25],
        "num_tokens": 2,
        "finish_reason": "stop",
    }
    assert (second["sample"], second["answer"], second["token_confidence"]) == (1, None, None)


def test_folders_name_data_sets_and_a_second_run_adds_samples(tmp_path):
    for name in ("aime/qid3_1_1.pkl", "aime/qid3_1_2.pkl", "hmmt/qid3_1_1.pkl"):
        save(tmp_path / name)
    table = read_traces([str(tmp_path)]).to_pydict()
    assert table["dataset"] == ["aime"] * 4 + ["hmmt"] * 2
    assert table["sample"] == [0, 1, 2, 3, 0, 1]


def test_nothing_in_a_pickle_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match=r"qid3_1_1\.pkl.*mkdir.*only plain data"):
        read_traces([save(tmp_path / "qid3_1_1.pkl", note=MakesFolder())])
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "extra",
    [
        {"note": np.array([{}], object)},
        {"all_traces": None},
        {"all_traces": [3]},
        {"confs": ["high"]},
        {"question": {}},
    ],
)
def test_other_shapes_are_refused_by_name(tmp_path, extra):
    with pytest.raises(InputError, match=r"qid3_1_1\.pkl"):
        read_traces([save(tmp_path / "qid3_1_1.pkl", **extra)])


@pytest.mark.parametrize("size", [0, 1, 60])
def test_a_cut_file_is_refused_by_name(tmp_path, size):
    os.truncate(file := save(tmp_path / "qid3_1_1.pkl"), size)
    with pytest.raises(InputError, match=r"qid3_1_1\.pkl"):
        read_traces([file])


@pytest.mark.parametrize(("keys", "number"), [({"question_id": 0}, "0"), ({}, "12")])
def test_the_names_that_deepconfs_own_script_uses(tmp_path, keys, number):
    record = {"config": {"model_path": "org/model"}, "all_traces": [{"extracted_answer": "7"}], **keys}
    (tmp_path / "deepconf_simple_qid12_rid1.pkl").write_bytes(pickle.dumps(record))
    (row,) = read_traces([str(tmp_path)]).to_pylist()
    assert (row["model"], row["question_id"]) == ("org/model", number)
