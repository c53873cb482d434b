"""What a rerun redoes, keeps and refuses. None of this needs Ray."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from calib.errors import InputError, JobError
from calib.storage import Location
from rayjobs.runtime.resources import Pool
from rayjobs.settings.inputs import TraceInputs
from rayjobs.stages.monitor import Activity, StageMonitor
from rayjobs.stages.reader import Reader
from rayjobs.stages.shards import Attempt, Shard
from rayjobs.stages.sources import TraceSource
from rayjobs.stages.stage import _cut, _stage_input, run_here
from rayjobs.stages.step import Step, Worker
from rayjobs.stages.store import TraceStore


@pytest.fixture
def store(tmp_path):
    return TraceStore(Location.of(tmp_path / "run"))


@pytest.fixture
def source(tmp_path):
    def write(*ids, **edited):
        rows = ({"question_id": name, "question": "?", "tags": [edited.get(name, "x")]} for name in ids)
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return TraceSource(TraceInputs(inputs=[str(tmp_path / "in.jsonl")]), {})

    return write


def ids(*tables):
    return [name for table in tables for name in table["question_id"].to_pylist()]


def make(store, source, **statuses):
    """Returns the rows that were worked on."""
    given = []

    def work(rows):
        given.extend(ids(rows))
        return rows.append_column("status", [[statuses.get(name, "ok") for name in ids(rows)]])

    run_here(Reader(source), store, Worker(work))
    return given


def test_a_run_grows_anywhere_and_can_be_put_in_the_input_s_order(store, source):
    assert make(store, source("b", "d")) == ["b", "d"]
    assert make(store, source("a", "b", "c", "d")) == ["a", "c"]
    assert make(store, source("d", "c", "b", "a")) == []
    assert ids(store.read().sort_by("calib_row")) == ["d", "c", "b", "a"]


@pytest.mark.parametrize(
    ("names", "edited", "message"),
    [("ab", {"b": "y"}, "question_id 'b'.* has changed"), ("ac", {}, "1 rows that this run lacks")],
)
def test_an_input_that_the_stored_rows_did_not_come_from_is_refused(store, source, names, edited, message):
    make(store, source("a", "b"), a="engine_error")
    with pytest.raises(InputError, match=message):
        make(store, source(*names, **edited))
    assert ids(store.read()) == ["a", "b"] and not (store.folder / "shards").exists()


def test_failures_are_redone_and_an_answer_that_lacks_only_its_label_is_kept(store, source):
    make(store, source(*"abcd"), b="grader_error", c="prompt_too_long", d="engine_error")
    for _ in range(2):  # the second time, as after a crash
        staged = _stage_input(source(*"abcd"), store, can_regrade=True)
        assert ids(*map(staged.attempt.read, staged.missing)) == ["d"]
        assert ids(*map(staged.attempt.read, staged.ungraded)) == ["b"]
        assert (staged.done, staged.total) == (2, 4)
    assert make(store, source(*"abcd", d="mended upstream")) == ["b", "d"]
    assert sorted(ids(store.read())) == list("abcd")


def test_answers_that_wait_for_a_judge_outlive_any_number_of_interruptions(store, source):
    staged = _stage_input(source(*"abc"), store, can_regrade=True)
    attempt, (shard,) = staged.attempt, staged.missing
    answers = attempt.read(shard)
    attempt.save(answers, attempt.piece(shard, finished=False))
    judged = answers.slice(0, 2).append_column("status", [["ok", "grader_error"]])
    attempt.save(judged, attempt.piece(shard, finished=True))
    for _ in range(2):
        staged = _stage_input(source(*"abc"), store, can_regrade=True)
        assert not staged.missing and sorted(ids(*map(staged.attempt.read, staged.ungraded))) == ["b", "c"]


def test_a_growing_file_keeps_its_grader_and_its_own_columns(cli, traces, tmp_path):
    lines = ["question,gold,response,fingerprint", "a,yes,yes,fp_a"]
    for more in ([], [f"q{n},Paris,Paris,fp" for n in range(9)]):
        (tmp_path / "a.csv").write_text("\n".join(lines + more))
        result = cli("grade", tmp_path / "a.csv", "--out", tmp_path / "run")
    assert result.status == 2 and "is not yes or no" in result.err
    assert [(row["grader"], row["fingerprint"]) for row in traces(tmp_path / "run")] == [("yesno", "fp_a")]


@pytest.mark.parametrize("edit", [("wrong", "4"), ("0.9", "0.1")], ids=["answer", "confidence"])
def test_a_corrected_column_is_never_answered_with_the_old_result(cli, tmp_path, edit):
    text = "question,gold,answer,confidence\nTwo and two?,4,wrong,0.9"
    for content, status in ((text, 0), (text, 0), (text.replace(*edit), 2)):
        (tmp_path / "a.csv").write_text(content)
        result = cli("grade", tmp_path / "a.csv", "--out", tmp_path / "run")
        assert result.status == status
    assert "has changed" in result.err


def test_a_second_run_of_a_task_replaces_its_piece_and_an_old_attempt_cannot_write(store):
    rows = pa.table({"sample": range(3000), "text": [str(n) * 200 for n in range(3000)]})
    attempt = Attempt.begin(store)
    assert attempt.stage([rows.slice(0, 10), rows.slice(10)]) == [Shard(0, 0, 3000)]
    shard = Shard(0, 1000, 1100)
    assert attempt.read(shard) == rows.slice(1000, 1100)
    for count in (10, 1100, 1100, 20):
        attempt.save(attempt.read(shard).slice(0, count), attempt.piece(shard, finished=True))
    Attempt.begin(store)
    with pytest.raises(JobError, match="taken over"):
        attempt.save(rows, attempt.piece(Shard(0, 0, 3000), finished=True))
    assert (
        pc.unique(store.read()["sample"]).to_pylist() == list(range(1000, 2100)) and len(store.read()) == 1100
    )


def test_shards_cover_every_row_and_shrink_towards_the_end():
    step = Step("Generate", list, Pool(8), concurrency=16, batch_rows=32)
    shards = list(_cut([Shard(0, 0, 600_000), Shard(1, 0, 400_001)], step))
    for file, rows in enumerate((600_000, 400_001)):
        own = [shard for shard in shards if shard.file == file]
        assert [shard.start for shard in own[1:]] + [rows] == [shard.start + shard.rows for shard in own]
    assert (shards[0].rows, shards[-2].rows) == (4096, 192) and len(shards) < 1000


def test_many_actors_get_no_shard_too_small_for_the_driver():
    step = Step("Generate", list, Pool(512), concurrency=64, batch_rows=32)
    assert step.shard_rows(left=1, total=100_000_000) == 2048
    assert len(list(_cut([Shard(0, 0, 1_600_000)], Step("Generate", list, Pool(1), 16, 2)))) < 700


def test_a_job_gives_up_only_when_no_replica_runs_or_may_yet():
    monitor, error = StageMonitor({"Score": 2}), JobError("no driver")
    for place in ("bad", "good"):
        assert monitor.loading("Score", place) is None
    for count in (1, 2, 3):
        assert monitor.failed("Score", "bad", error) == count
        monitor.loading("Score", "bad")
    assert not monitor.failed("Score", "good", error)
    monitor.loading("Score", "good")
    monitor.loaded("Score", "good", "one")
    assert monitor.failed("Score", "bad", error)
    monitor.beat("Score", "one", Activity(rows=5, tokens=900, in_flight=3))
    assert monitor.report("Score")[0] == Activity(5, 900, 3)


def test_bad_settings_are_not_tried_again_and_a_silent_crash_is_not_tried_for_ever():
    monitor = StageMonitor({"Score": 1, "Judge": 1})
    monitor.loading("Score", "node")
    assert not monitor.failed("Score", "node", InputError("no such dtype"))
    assert [str(monitor.loading("Judge", "node"))[:17] for _ in range(3)] == [
        "None",
        "None",
        "Its process ended",
    ]
