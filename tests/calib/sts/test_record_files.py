import gzip
import re
from dataclasses import replace

import pytest
import torch

from calib.errors import InputError
from calib.storage import Location
from calib.sts.record_files import find_files, group_sets, read_records, write_records

CLEAN = '{"logits": [1.5, -2, 0.25], "labels": [1, 0, 0]}\n{"logits": [3], "labels": [1]}\n'


def contents(*sources):
    records = read_records([str(source) for source in sources])
    return records.logits.T.tolist(), records.lengths.tolist(), records.accepted.tolist()


EXPECTED = [[1.5, -2, 0.25], [3, 0, 0]], [3, 1], [1, 1]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("[1, 0, 0]", "[true, false, false]"),
        CLEAN.replace("[1]}", '[1.0], "prompt": {"id": 4}}').strip(),
        '{"logits": [], "labels": []}\n' + CLEAN,
    ],
)
def test_jsonl_as_people_save_it(tmp_path, text):
    (tmp_path / "a.jsonl").write_bytes(text.encode())
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert contents(tmp_path / "a.jsonl") == contents(tmp_path / "a.jsonl.gz") == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"logits": [1, 1, 1], "labels": [1, 0, 1]}', "not a prefix"),
        ('{"logits": [1, 1], "labels": [1]}', "differ in length"),
        ('{"logits": [1, NaN], "labels": [1, 0]}', "NaN"),
        ('{"logits": [null], "labels": [1]}', "missing"),
        ('{"logits": [1], "labels": [0.5]}', "0 or 1"),
        ('{"logits": [1]}', "both lists"),
        ('{"logits": [1], "labels": [1], "top_log_odds": [1, 2]}', "top_log_odds differ in length"),
        ('{"logits": ["high"], "labels": [1]}', "one record a line"),
        ('{"logits": [1, 2', "one record a line"),
        (f'{{"logits": {[1] * 65}, "labels": {[1] * 65}}}', "at most 64"),
    ],
)
def test_a_bad_record_is_refused_with_its_file_and_line(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(f"{CLEAN}\n{line}\n{CLEAN}")
    with pytest.raises(InputError, match=rf"{re.escape(str(tmp_path))}/a.jsonl, line 4: .*{message}"):
        contents(tmp_path / "a.jsonl")


def test_written_records_read_back_exactly(tmp_path, simulate):
    records = simulate(50)
    write_records(records, Location.of(tmp_path / "a.jsonl"))
    assert read_records([str(tmp_path)]).digest() == records.digest()


def test_top_log_odds_count_only_if_every_record_has_them(tmp_path, simulate):
    records, file = simulate(50), tmp_path / "a.jsonl"
    write_records(replace(records, top_log_odds=2 * records.logits), Location.of(file))
    written = file.read_text()
    for text in (written, written.replace('"labels": [1', '"labels": [true')):
        file.write_text(text)
        found = read_records([str(file)])
        assert (found.top_log_odds == 2 * records.logits).all() and found.digest() == records.digest()
    (tmp_path / "b.jsonl").write_text(CLEAN)
    assert read_records([str(tmp_path)]).top_log_odds is None
    file.write_text(written + CLEAN)
    assert read_records([str(file)]).top_log_odds is None
    file.write_text('{"logits": [1], "labels": [1], "top_log_odds": [null]}')
    with pytest.raises(InputError, match="line 1: top_log_odds holds"):
        read_records([str(file)])


def test_a_fault_past_the_first_megabyte_is_named_by_its_own_line(tmp_path):
    good = '{"logits": [0.5, 1.5], "labels": [1, 0]}\n' * 60_000
    (tmp_path / "a.jsonl").write_text(good + '{"logits": [1, 2, 3], "labels": [1, 1, 1]}\n')
    records = read_records([str(tmp_path)])
    assert records.logits[:, [0, -1]].T.tolist() == [[0.5, 1.5, 0], [1, 2, 3]] and len(records) == 60_001
    (tmp_path / "a.jsonl").write_text(good + '\n{"logits": [1, 2], "labels": [0, 1]}\n')
    with pytest.raises(InputError, match="line 60002: the labels are not a prefix"):
        read_records([str(tmp_path)])


def save_shard(path, **tensors):
    tensors = {
        "logits": [[1.5, -2, 0.25], [3, torch.nan, 9]],
        "prefix_mask": [[1, 0, 0], [1, 0, 1]],
        **tensors,
    }
    torch.save({name: torch.tensor(values, dtype=torch.float32) for name, values in tensors.items()}, path)
    return path


def test_shards_honour_their_observed_mask(tmp_path):
    assert contents(save_shard(tmp_path / "a.0.pt", observed_mask=[[1, 1, 1], [1, 0, 0]])) == EXPECTED
    with pytest.raises(InputError, match=r"a\.1\.pt, row 2: a logit is NaN"):
        contents(save_shard(tmp_path / "a.1.pt"))
    with pytest.raises(InputError, match="row 1: observed_mask has a gap"):
        contents(save_shard(tmp_path / "a.2.pt", observed_mask=[[1, 0, 1], [1, 0, 0]]))
    with pytest.raises(InputError, match="one shape"):
        contents(save_shard(tmp_path / "a.3.pt", prefix_mask=[[1, 0]]))


def test_a_shard_may_hold_only_tensors(tmp_path):
    torch.save({"logits": Location("/")}, tmp_path / "object.pt")
    (tmp_path / "cut.pt").write_bytes(save_shard(tmp_path / "whole.pt").read_bytes()[:300])
    for name in ("object.pt", "cut.pt"):
        with pytest.raises(InputError, match="damaged, or holds more than tensors"):
            contents(tmp_path / name)


def test_folders_and_globs_give_each_file_once_and_name_the_sets(tmp_path):
    for name in (
        "run/alpaca/confidence_records.jsonl",
        "run/prompts.jsonl",
        "dump/live.0.pt",
        "dump/live.1.pt",
    ):
        Location.of(tmp_path / name).write_bytes(CLEAN.encode())
    files = find_files([str(tmp_path / name) for name in ("run", "d*/*.pt", "dump/live.0.pt")])
    assert {name: len(group) for name, group in group_sets(files).items()} == {"alpaca": 1, "live": 2}


@pytest.mark.parametrize(
    ("name", "message"), [("no*.pt", "Nothing is at"), ("empty.jsonl", "no records"), ("run", "threshold")]
)
def test_no_records_is_an_error(tmp_path, name, message):
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "run").mkdir()
    with pytest.raises(InputError, match=message):
        contents(tmp_path / name)
