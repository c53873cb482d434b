import json
import pickle

import pyarrow as pa
import pytest

from calib.errors import InputError
from calib.storage import Location
from calib.traces import files
from calib.traces.readers import iter_part, iter_traces, list_parts, read_traces
from calib.traces.schema import KEY, SCHEMA, write_parquet


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        Location.of(tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return write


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
