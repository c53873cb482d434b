import pickle

import pandas as pd
import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.storage import Location
from calib.traces import files
from calib.traces.conversations import text_id
from calib.traces.readers import iter_part, iter_traces, list_parts, read_traces
from calib.traces.schema import KEY, SCHEMA, write_parquet


def test_rows_of_one_question_share_an_id_in_any_file_and_batch(save, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 2)
    first = read_traces([save("a.csv", "Question,Note\nx?,1\ny?,2\nx? ,3\n,4\n")]).to_pydict()
    second = read_traces([save("b.jsonl", [{"question": "y?"}])]).to_pydict()
    assert list(first) == [*KEY, "question", "Note"]
    assert first["sample"] == [0, 0, 1, 0]
    assert first["question_id"][0] == first["question_id"][2] != first["question_id"][1]
    assert first["question_id"][1] == second["question_id"][0]
    assert (first["model"][0], first["dataset"][0], first["question_id"][3]) == ("unknown", "a", "a:4")


def test_asking_for_fewer_columns_keeps_the_same_keys(save):
    source = save("a.csv", "question,confidence,correct\nx?,85,1\nx?,7,0\n")
    table = read_traces([source], columns=["correct", "gold"])
    assert table.column_names == [*KEY, "correct"]
    assert table.select(KEY) == read_traces([source], confidence_scale=100).select(KEY)


def test_a_renamed_column_is_not_also_read_under_its_own_name(save):
    source = save("a.csv", "Answer,gold,Stated Confidence\n7,old,0.5\n")
    table = read_traces([source], rename={"gold": "answer", "confidence": "stated_confidence"})
    assert table.drop_columns(list(KEY)).to_pylist() == [
        {"gold": ["7"], "gold_original": "old", "confidence": 0.5}
    ]


def test_missing_columns_and_bad_cells_name_the_place_and_the_fix(save, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 2)
    source = save("a.csv", "stated_confidence,correct\n0.1,1\n0.2,0\n0.3,perhaps\n")
    with pytest.raises(InputError, match="--column confidence=stated_confidence"):
        read_traces([source], required=["confidence"])
    with pytest.raises(InputError, match="no column 'typo'"):
        read_traces([source], rename={"confidence": "typo"})
    with pytest.raises(InputError, match=r"a\.csv, data row 3, column 'correct': 'perhaps'"):
        read_traces([source])


def test_a_repeated_key_is_refused_unless_samples_are_numbered_anew(save):
    row = {"dataset": "d", "question_id": 1, "sample": 0, "answer": "a"}
    sources = [save("a.jsonl", [row]), save("b.jsonl", [row])]
    with pytest.raises(InputError, match=r"b\.jsonl, data row 1: an earlier row has the same key"):
        read_traces(sources)
    assert read_traces(sources, rename={"sample": ""})["sample"].to_pylist() == [0, 1]
    with pytest.raises(InputError, match="2 times"):
        read_traces(sources[:1] * 2)


def test_two_scorers_of_one_answer_share_its_key(save):
    source = save("a.csv", "question,scorer\nx?,base\nx?,tuned\n")
    assert read_traces([source])["sample"].to_pylist() == [0, 0]
    assert read_traces([source], apart=())["sample"].to_pylist() == [0, 1]


def test_two_questions_under_one_id_are_not_merged(save):
    source = save("a.csv", "question_id,question,part\n1,x?,a\n1,y?,b\n")
    with pytest.raises(InputError, match="stood for another question"):
        read_traces([source])
    assert read_traces([source], rename={"dataset": "part"})["sample"].to_pylist() == [0, 0]


def test_folders_patterns_and_shards_name_their_data_sets(save, tmp_path):
    for name in ("a/x.csv", "a/y.csv", "b/x.csv", "c/part-0.csv", "c/part-1.csv", "c/notes.md"):
        save(name, "answer\n1\n")

    def datasets(pattern):
        return read_traces([f"{tmp_path}/{pattern}"])["dataset"].to_pylist()

    assert datasets("a") == ["x", "y"]
    assert datasets("*/x.csv") == ["a/x", "b/x"]
    assert datasets("[c]") == ["c", "c"]
    with pytest.raises(InputError, match="matches no file"):
        datasets("*.parquet")


def test_a_run_folder_is_read_in_bounded_batches_and_never_rescaled(save, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BATCH_BYTES", 20_000)
    save("recipe/config.json", "{}")
    rows = [{"question_id": str(n), "confidence": 0.5, "token_confidence": [n / 7] * 1000} for n in range(40)]
    table = pa.Table.from_pylist(rows, pa.schema(SCHEMA.field(name) for name in rows[0]))
    run = Location.of(tmp_path / "recipe" / "step")
    write_parquet(table, run / "traces/0.parquet")
    write_parquet(table.slice(0, 0), run / "traces/1.parquet")
    batches = list(iter_traces([str(run)], confidence_scale=100))
    assert max(batch.nbytes for batch in batches) < 30_000
    assert pa.concat_tables(batches).select(table.column_names).to_pylist() == table.to_pylist()
    on_workers = [
        batch for part in pickle.loads(pickle.dumps(list_parts([str(run)]))) for batch in iter_part(part)
    ]
    assert on_workers == batches
    with pytest.raises(InputError, match=f"Give one of its steps: {run}"):
        read_traces([str(run.parent)])


def test_pickles_one_folder_down_are_data_sets_only_where_their_numbers_repeat(tmp_path):
    for folder, qid in (("many/aime", 0), ("many/hmmt", 0), ("one/first", 0), ("one/second", 1)):
        record = {"qid": qid, "question": f"{folder}?", "all_traces": [{"extracted_answer": "1"}] * 2}
        Location.of(tmp_path / folder / f"qid{qid}_20250101_000000.pkl").write_bytes(pickle.dumps(record))
    many, one = (read_traces([str(tmp_path / name)]).to_pydict() for name in ("many", "one"))
    assert many["dataset"] == ["aime", "aime", "hmmt", "hmmt"]
    assert (one["dataset"], one["sample"]) == (["one"] * 4, [0, 1, 0, 1])


def test_the_published_answer_files(save):
    cases = [("a", 1.0, 1), (["a", "b"], "95%", 0), (3, "1", 1), ("c", "95", 1), ("d", "", 0)]
    rows = [
        {
            "question": f"{n}?",
            "response_clean": "Yes.\nConfidence:",
            "correct_answer": gold,
            "confidence": c,
            "y": y,
        }
        for n, (gold, c, y) in enumerate(cases)
    ]
    table = read_traces([save("gpt.jsonl", rows)], required=["response", "correct"]).to_pydict()
    assert table["response"] == ["Yes."] * 5
    assert table["gold"] == [["a"], ["a", "b"], ["3"], ["c"], ["d"]]
    assert table["confidence"] == [1, 0.95, 0.01, 0.95, None]
    assert table["correct"] == [True, False, True, True, False]


def test_a_published_number_reads_alike_beside_any_other_and_follows_a_given_scale(save):
    def read(*values, **options):
        rows = [{"question": f"{n}?", "response_clean": "a", "confidence": c} for n, c in enumerate(values)]
        return read_traces([save("a.jsonl", rows)], **options)["confidence"].to_pylist()

    assert (read(1, 0.9), read(1, "95%", "1"), read(1, 95)) == ([1, 0.9], [1, 0.95, 0.01], [1, 0.95])
    assert read("9", 3, 1, "50%", confidence_scale=9) == [1, 3 / 9, 1 / 9, 0.5]


def test_an_unfinished_run_is_read_only_through_its_traces_folder(save, tmp_path):
    save("run/config.json", "{}")
    run = Location.of(tmp_path / "run")
    write_parquet(pa.table({"confidence": [0.5]}), run / "traces/0.parquet")
    with pytest.raises(InputError, match=f"has not finished.*{run}/traces"):
        read_traces([str(run)])
    so_far = read_traces([str(run / "traces")], confidence_scale=100)
    save("run/summary.json", "{}")
    assert read_traces([str(run)]) == so_far


def test_deepconfs_own_file_names_are_numbered_by_their_qid(tmp_path):
    for qid in range(2):
        record = {"question": f"{qid}?", "all_traces": [{"extracted_answer": "1"}]}
        file = tmp_path / "aime" / f"job{qid}" / f"deepconf_simple_qid{qid}_rid0.pkl"
        Location.of(file).write_bytes(pickle.dumps(record))
    assert read_traces([str(tmp_path / "aime")])["dataset"].to_pylist() == ["aime", "aime"]


def test_an_id_column_tells_apart_rows_of_one_text(save):
    tickets = save("a.csv", "id,question\nt1,Refund?\nt2,Refund?\nt2,Refund?\nt2,Hours?\n")
    table = read_traces([tickets]).to_pydict()
    assert table["question_id"][:3] == ["t1", "t2", "t2"]
    assert table["question_id"][3].startswith("t2#")
    assert table["sample"] == [0, 0, 1, 0]
    assert read_traces([tickets], columns=[]).to_pydict() == {name: table[name] for name in KEY}
    assert read_traces([tickets], rename={"question_id": ""})["sample"].to_pylist() == [0, 1, 2, 0]


def test_an_id_that_numbers_the_samples_does_not_split_a_vote(save):
    source = save("a.jsonl", [{"id": n, "question": f"{n // 3}?", "answer": "1"} for n in range(6)])
    assert read_traces([source], columns=["answer"], as_samples=True)["sample"].to_pylist() == [0, 1, 2] * 2


def test_users_own_verdict_words(save):
    source = save("a.csv", "correct\nThumbs_Up\nthumbs_down\nskipped\nyes\nnone\n")
    with pytest.raises(InputError, match="--verdict WORD=true"):
        read_traces([source])
    words = {"thumbs_up": True, "thumbs_down": False, "skipped": None, "none": False}
    assert read_traces([source], verdicts=words)["correct"].to_pylist() == [True, False, None, True, False]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_notes_name_what_was_used_and_the_text_left_out(tmp_path, suffix):
    frame = pd.DataFrame({"Ticket": ["Why?"], "response": ["So."], "background": ["Long ago"], "cost": [1.5]})
    file, notes = tmp_path / f"a.{suffix}", []
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet}
    writers.get(suffix, lambda path, **_: frame.to_json(path, orient="records", lines=True))(
        file, index=False
    )
    read_traces([file], columns=["question", "response"], rename={"question": "Ticket"}, notes=notes)
    assert notes == ["a: Columns used: Ticket (as question), response. Text columns left out: background."]


def test_tables_in_memory_are_read_as_files_are_and_keep_their_order(monkeypatch):
    import datasets

    monkeypatch.setattr(files, "BATCH_ROWS", 2)
    columns = {
        "Question": ["b?", "a?", "b?"],
        "gold": ["1", None, "1"],
        "signal_mine": ["-1,5", "2", None],
        "signal_hidden": [[0.5, 1], [1, 2], [2, 3]],
        "fingerprint": [-5, 2**62, 0],
    }
    reversed_columns = {name: cells[::-1] for name, cells in columns.items()}
    tables = [
        pa.table(columns),
        pd.DataFrame(columns),
        datasets.Dataset.from_dict(reversed_columns).select([2, 1, 0]),
    ]
    for table in tables:
        read = read_traces([table], columns=["question", "gold", "signal_*", "fingerprint"])
        assert read.drop_columns(list(KEY[:3])).to_pydict() == {
            "sample": [0, 0, 1],
            "question": columns["Question"],
            "gold": [["1"], None, ["1"]],
            "signal_mine": [-1.5, 2, None],
            "signal_hidden": columns["signal_hidden"],
            "fingerprint": columns["fingerprint"],
        }
        assert read["signal_hidden"].type == pa.list_(pa.float32())


def test_a_dataframe_of_mixed_cells_and_what_is_no_table():
    frame = pd.DataFrame({"answer": [1, "x", float("nan")]}, index=pd.Index([7, 8, 9], name="id"))
    table = read_traces([frame]).to_pydict()
    assert (table["answer"], table["question_id"]) == (["1", "x", None], ["7", "8", "9"])
    with pytest.raises(InputError, match="Cannot read a int"):
        read_traces([3])


def test_a_worker_can_leave_samples_to_be_numbered_across_files(save):
    counted, given = list_parts([save("a.csv", "answer\n1\n"), save("b.csv", "answer,sample\n1,4\n")])
    assert "sample" not in next(iter_part(counted, numbered=False)).column_names
    assert next(iter_part(given, numbered=False))["sample"].to_pylist() == [4]


def test_a_given_sample_and_a_counted_one_cannot_share_a_key(save):
    row = {"dataset": "d", "question_id": "q"}
    sources = [save("a.jsonl", [row]), save("b.jsonl", [row | {"sample": 0}])]
    for inputs in (sources, sources[::-1]):
        with pytest.raises(InputError, match="same key"):
            read_traces(inputs)


@pytest.mark.parametrize("depth", [30, 200, 900])
def test_deep_or_empty_objects_can_be_written_and_read_back(save, tmp_path, depth):
    line = '{"answer": "1", "empty": {}, "deep": ' + '{"a": ' * depth + "1" + "}" * depth + "}"
    try:
        table = read_traces([save("a.jsonl", line)])
    except InputError as error:
        assert depth == 900 and "nested too deeply" in str(error)
    else:
        write_parquet(table, Location.of(tmp_path / "a.parquet"))
        assert read_traces([tmp_path / "a.parquet"]) == table


def test_a_run_of_format_1_finds_its_rows_by_the_keys_that_they_had(save):
    chat = [{"role": "user", "content": "Other"}]
    rows = [{"id": n, "question": "Is it 5?", "context": str(n), "messages": chat} for n in range(2)]
    nemo = [{"problem": "Why?", "generation": "So.", "expected_answer": "1"}]
    table = read_traces([save("seed0.jsonl", rows), save("seed1.jsonl", nemo)], format_1_keys=True)
    plain = text_id("Is it 5?")
    assert [tuple(row.values()) for row in table.select(KEY[1:]).to_pylist()] == [
        ("seed0", plain, 0),
        ("seed0", plain, 1),
        ("seed1", "seed1:1", 0),
    ]
