import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calib.errors import InputError
from calib.questions.benchmarks import BENCHMARKS
from calib.questions.loading import load_questions

OPTIONS = "Q\nA. x\nB. y\nC. z"
PROBLEM = {"problem_idx": 1, "problem": "Q", "answer": 70}
HUB_ROWS = {
    "hotpot_qa": ({"id": "a", "question": "Q", "answer": "Ulm", "context": {"title": ["T"]}}, "Q", ["Ulm"]),
    "trivia_qa": ({"question": "Q", "answer": {"aliases": ["b", "a"], "value": "a"}}, "Q", ["a", "b"]),
    "truthful_qa": (
        {"question": "Q", "correct_answers": ["a; b"], "incorrect_answers": ["c"]},
        "Q",
        ["a; b"],
    ),
    "strategy_qa": ({"qid": "a", "question": "Q", "answer": False}, "Q", ["no"]),
    "gsm8k": ({"question": "Q", "answer": "2 * 500\n#### 1,000"}, "Q", ["1,000"]),
    "aime2024": (PROBLEM, "Q", ["70"]),
    "aime2025": (PROBLEM, "Q", ["70"]),
    "hmmt2025": (PROBLEM | {"answer": r"\sqrt{6}"}, "Q", [r"\sqrt{6}"]),
    "brumo2025": (PROBLEM | {"answer": "2^{99}"}, "Q", ["2^{99}"]),
    "math500": ({"problem": "Q", "solution": "S", "answer": "[0, 1]"}, "Q", ["[0, 1]"]),
    "alpaca": ({"instruction": "Q", "input": "I", "output": "O", "text": "T"}, "Q\n\nI", None),
    "mt_bench": ({"prompt_id": 1, "prompt": ["Q", "then"], "reference": ["R"]}, "Q", None),
}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Lays out a repository where `datasets` looks before it asks the Hub: in the working folder."""
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def write(hub_id, config, **splits):
        folder = tmp_path / hub_id
        folder.mkdir(parents=True)
        for split, rows in splits.items():
            pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}.parquet")
        files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
        card = json.dumps({"configs": [{"config_name": config or "default", "data_files": files}]})
        (folder / "README.md").write_text(f"---\n{card}\n---\n")

    return write


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if BENCHMARKS[name].hub_ids])
def test_benchmarks_load_through_datasets(publish, name):
    benchmark, (row, question, gold) = BENCHMARKS[name], HUB_ROWS[name]
    for hub_id in benchmark.hub_ids:
        publish(hub_id, benchmark.config, **{benchmark.splits[0]: [row]})
    loaded = load_questions(name)
    assert (loaded.name, loaded.grader) == (name, benchmark.grader)
    assert loaded.table["question"].to_pylist() == [question] * len(benchmark.hub_ids)
    assert loaded.table["gold"][0].as_py() == gold
    assert len(set(loaded.table["question_id"].to_pylist())) == len(benchmark.hub_ids)


def test_any_data_set_with_its_config_and_split(publish):
    publish("team/sums", "easy", train=[PROBLEM | {"problem": "seen"}], test=[PROBLEM])
    assert load_questions("team/sums:easy").table["question"].to_pylist() == ["Q"]
    train = load_questions("team/sums:easy", split="train")
    assert (train.name, train.grader, train.table["question"].to_pylist()) == (
        "sums_easy_train",
        "math",
        ["seen"],
    )
    with pytest.raises(InputError, match=r"no split 'dev'.*train, test"):
        load_questions("team/sums", split="dev")
    with pytest.raises(InputError, match=r"Cannot load the data set nobody/nothing"):
        load_questions("nobody/nothing")


def test_a_larger_limit_extends_a_shuffled_set(publish):
    publish("tatsu-lab/alpaca", None, train=[{"instruction": f"Q{i % 40}", "input": ""} for i in range(50)])
    small, large = (load_questions("alpaca", limit=limit).table for limit in (10, 500))
    assert small == large.slice(0, 10) != load_questions("alpaca", limit=10, seed=1).table
    assert len(set(large["question_id"].to_pylist())) == 50


@pytest.mark.parametrize(
    ("row", "question", "gold", "grader"),
    [
        ({"Question": " Q ", "Final Answer": 7.0}, "Q", ["7"], "math"),
        ({"question": "Q", "answer": "007"}, "Q", ["007"], "math"),
        ({"question": "Q", "answer": "1999-12-31"}, "Q", ["1999-12-31"], "short"),
        ({"question": "Q", "answers": {"text": ["a b"]}, "context": "P"}, "Q", ["a b"], "short"),
        (
            {"context": "Question: Q\nAnswer:", "answer": "Ulm", "aliases": ["Ulma"]},
            "Q",
            ["Ulm", "Ulma"],
            "short",
        ),
        ({"input": "Q", "target_scores": {"Yes": 0, "No": 1}, "target": "No. So."}, "Q", ["No"], "yesno"),
        ({"input": "Q", "target_scores": {"x": 0, "y": 1, "z": 0}}, OPTIONS, ["B"], "choice"),
        ({"query": "Q", "choices": ["x", "y", "z"], "gold": 0}, OPTIONS, ["A"], "choice"),
        ({"query": "Q", "choices": ["x", "y", "z"], "gold": 3}, OPTIONS, ["C"], "choice"),
        ({"question": "Q", "options": ["A) x", "B) y", "C) z"], "answer": "y"}, OPTIONS, ["B"], "choice"),
        ({"question": "Q", "A": "x", "B": "y", "C": "z", "answer": "(c)"}, OPTIONS, ["C"], "choice"),
        (
            {
                "question": "Q",
                "choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]},
                "answerKey": "1",
            },
            *(OPTIONS, ["A"], "choice"),
        ),
        ({"question": "Q", "answer": "It passes through you and does no harm at all"}, "Q", None, "judge"),
        ({"turns": ["Q", "then"]}, "Q", None, "short"),
        (
            {"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}]},
            "Q",
            None,
            "short",
        ),
    ],
)
def test_shapes(load, row, question, gold, grader):
    loaded = load(row)
    assert (loaded.name, loaded.grader) == ("set", grader)
    assert loaded.table["question"].to_pylist() == [question]
    assert loaded.table["gold"].to_pylist() == [[row["answer"]] if grader == "judge" else gold]


def test_a_spreadsheet_with_joined_answers(tmp_path):
    (tmp_path / "set.csv").write_text("\ufeffQuestion,Correct Answers,Incorrect Answers\r\nQ,ab; b;,c\r\n")
    loaded = load_questions(str(tmp_path / "set.csv"))
    assert loaded.grader == "judge"
    assert loaded.table.select(["gold", "incorrect"]).to_pylist() == [
        {"gold": ["ab", "b"], "incorrect": ["c"]}
    ]


def test_columns_can_be_named_or_ignored(load):
    row = {"text": "Q", "key": "Ulm", "answer": "Bonn", "context": "P"}
    table = load(row, rename={"question": "text", "gold": "key", "context": ""}).table
    assert table.select(["question", "gold"]).to_pylist() == [{"question": "Q", "gold": ["Ulm"]}]


def test_ids_are_unique_and_survive_a_new_first_row(load):
    rows = [{"question": "Q"}, {"question": "Q"}, *({"id": i, "question": "R"} for i in ("a", "a#2", "a"))]
    ids = load(*rows).table["question_id"].to_pylist()
    assert len(set(ids)) == 5
    assert load({"question": "new"}, *rows).table["question_id"].to_pylist()[1:] == ids


def test_a_row_without_a_question_or_gold_keeps_its_place(load):
    table = load({"question": "Q"}, {"question": " ", "answer": "1"}).table
    assert table.select(["question", "gold"]).to_pydict() == {"question": ["Q", None], "gold": [None, ["1"]]}


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"Question": None}, {}, "'Question' is empty"),
        ({"questoin": "Q"}, {}, "--column question=questoin"),
        ({"question": "Q"}, {"rename": {"gold": "key"}}, "no column 'key'"),
        ({"question": "Q"}, {"rename": {"glod": "question"}}, "no such column"),
        ({"question": "Q"}, {"split": "test"}, "Leave out --split"),
        ({"question": "Q", "choices": ["x", "y"], "answer": "E"}, {}, "row 1: the gold answer 'E'"),
    ],
)
def test_bad_files(load, row, options, message):
    with pytest.raises(InputError, match=message):
        load(row, **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("lost/questions.jsonl", "does not exist"),
        ("lost/questions.xlsx", "does not exist"),
        ("data/questions", "no benchmark, file or Hub id"),
        ("GSM8k", "Did you mean gsm8k"),
    ],
)
def test_a_mistyped_source_is_no_hub_error(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match=message):
        load_questions(source)


def test_every_sample_file(data):
    graders = {"arc": "choice", "strategy": "yesno", "truthful": "judge"}
    graders |= dict.fromkeys(("hotpot", "trivia", "wikidata"), "short")
    for file in (data / "questions").iterdir():
        loaded = load_questions(str(file))
        assert loaded.grader == graders.get(file.name.split("_")[0], "math"), file
        assert loaded.table["question"].null_count == loaded.table["gold"].null_count == 0, file


def test_positions_that_could_count_from_0_or_from_1_are_refused(tmp_path):
    (tmp_path / "q.jsonl").write_text('{"question": "Which?", "choices": ["x", "y", "z"], "gold": 1}')
    with pytest.raises(InputError, match="from 0 or from 1"):
        load_questions(str(tmp_path / "q.jsonl"))
